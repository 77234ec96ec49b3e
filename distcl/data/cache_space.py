"""Where the cache is, who may read it, and how large it may grow."""

import fcntl
import math
import os
import re
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from distcl.errors import InputError

DEFAULT_GIGABYTES = 20
PIXELS, FACTS, CHECKSUMS, LOCK = "pixels.npy", "facts.npz", "checksums", "lock"
_FILES = (CHECKSUMS, PIXELS, FACTS, "hashes.npy")  # the last is of entries that an earlier release made


def cache_folder() -> Path:
    return Path(os.environ.get("DISTCL_CACHE") or user_cache_path("distcl")).expanduser()


def new_entry(key: str) -> Path:
    """The folder for one decoded split. It holds the user's photos, so no one else may enter it."""
    cache_folder().mkdir(0o700, parents=True, exist_ok=True)
    for folder in (cache_folder() / "decoded", entry := cache_folder() / "decoded" / key):
        folder.mkdir(0o700, exist_ok=True)
        folder.chmod(0o700)
    return entry


def mark_used(entry: Path, user: object) -> None:
    """No process evicts the entry while `user` lives, since workers may yet open its file by name."""
    os.utime(entry / CHECKSUMS)
    descriptor = os.open(entry / CHECKSUMS, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    weakref.finalize(user, os.close, descriptor)


def evict_oldest() -> None:
    """Empties the entries that were used longest ago, until the rest fit the limit."""
    room, entries = _limit_in_bytes(), []
    for entry in (cache_folder() / "decoded").iterdir():
        with suppress(OSError, ValueError):  # another process has just emptied it, or it holds nothing
            if re.fullmatch("[0-9a-f]{32}", entry.name):
                found = [(entry / name).stat() for name in _FILES if (entry / name).exists()]
                entries.append((max(each.st_mtime_ns for each in found), sum(each.st_size for each in found), entry))
    for _, size, entry in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError), FileLock(entry / LOCK, timeout=0), (entry / CHECKSUMS).open("ab") as checksums:
                fcntl.flock(checksums, fcntl.LOCK_EX | fcntl.LOCK_NB)
                empty(entry)


def empty(entry: Path) -> None:
    """Files are never written over, since another process may have them mapped."""
    for name in _FILES:
        (entry / name).unlink(missing_ok=True)


def _limit_in_bytes() -> float:
    given = os.environ.get("DISTCL_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given) * 1e9
    raise InputError(f"DISTCL_CACHE_GB cannot be {given}: it should be a number of gigabytes, such as 20 or 0.5.")
