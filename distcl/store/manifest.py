"""The folder of a run, study or comparison: what it holds, and who may write to it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from distcl.config.non_result_keys import NON_RESULT_KEYS
from distcl.errors import InputError, StorageError
from distcl.store.driver_lock import driver_lock
from distcl.store.folder import Folder

Kind = Literal["run", "study", "comparison"]
MANIFEST = "distcl.json"


def read_manifest(folder: Folder, *kinds: Kind) -> dict[str, Any]:
    manifest = folder.read_json(MANIFEST)
    if manifest is None:
        raise InputError(f"{folder} holds no distcl {' or '.join(kinds)}: it has no {MANIFEST}.")
    if manifest["kind"] not in kinds:
        raise InputError(f"{folder} holds a {manifest['kind']}, and this needs a {' or a '.join(kinds)}.")
    return manifest


def identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """All that must stay the same for results in one folder to belong together."""
    settings = {key: value for key, value in manifest["settings"].items() if key not in NON_RESULT_KEYS}
    if "method code" in manifest["fixed"]:
        del settings["method.name"]  # the file may move
    return settings | manifest["fixed"]


def check_compatible(folder: Folder, manifest: dict[str, Any]) -> None:
    if not folder.remote and folder.path.is_file():
        raise InputError(f"--out {folder} is a file, and must be a folder.")
    try:
        names = folder.names()
    except StorageError as error:
        raise InputError(str(error)) from error
    if MANIFEST not in names:
        if {"states", "scores"} & set(names):
            raise InputError(f"{folder} has a states or scores folder that is not distcl's. Choose another --out.")
        return
    before, now = identity(read_manifest(folder, manifest["kind"])), identity(manifest)
    changes = [
        f"  {key}: {before.get(key, 'unset')} there, {now.get(key, 'unset')} now"
        for key in sorted(before | now)
        if before.get(key) != now.get(key)
    ]
    if changes:
        heading = f"{folder} holds a {manifest['kind']} with other settings or data. Choose another --out."
        raise InputError("\n".join([heading, *changes]))


def write_manifest(folder: Folder, manifest: dict[str, Any]) -> None:
    """For the holder of the lock on this folder, or on one above it."""
    check_compatible(folder, manifest)
    folder.write_json(MANIFEST, manifest)


@contextmanager
def claim(folder: Folder, manifest: dict[str, Any]) -> Iterator[None]:
    """Become the folder's one driver, if it is new or holds the same work."""
    check_compatible(folder, manifest)
    with driver_lock(folder):
        folder.discard_partial_files()
        write_manifest(folder, manifest)  # which checks again: another driver may have come and gone
        yield


def check_shared(folder: Folder) -> None:
    """On a worker: refuse a folder that is not the one the driver writes to."""
    if folder.read(MANIFEST) is None:
        raise InputError(
            f"The node {socket.gethostname()} does not share {folder.location} with the driver. "
            "Give --out an s3:// or gs:// URI, or a folder that every node mounts."
        )
