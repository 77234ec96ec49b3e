"""Decodes and checks a split once, into a cache that concurrent processes share."""

import hashlib
import io
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from distcl.config.settings import ImageSettings
from distcl.data.decoding import Encoded, UnreadableImageError, centre_crop, content_hash, open_rgb
from distcl.data.listing import Listing
from distcl.data.split import DECODER_THREADS, DecodedImages, FileImages, Images, Split
from distcl.errors import NOTES, InputError, naming_path
from distcl.files import replace_file
from distcl.hashing import array_digest, digest

CACHE_VERSION = 2
PROBLEMS_SHOWN = 50
FILES, CHECKSUMS = ("pixels.npy", "hashes.npy"), "checksums"
MOST_BYTES_CHECKED = 2**32
"""A larger file would be slow to read at every start, so its size and time of change stand for its checksum."""


def cache_folder() -> Path:
    return Path(os.environ.get("DISTCL_CACHE") or user_cache_path("distcl"))


def cached_split(listing: Listing, settings: ImageSettings, needs_originals: bool) -> Split:
    count = len(listing.labels)
    too_large = count * settings.size**2 * 3 > settings.resident_mb * 2**20
    paths = listing.paths if too_large or needs_originals else None
    shape = (settings.size, settings.crop_fraction)
    entry = cache_folder() / "decoded" / digest(CACHE_VERSION, listing.fingerprint, None if paths else shape)
    with naming_path(f"the cache {entry}"):
        entry.mkdir(parents=True, exist_ok=True)
        with FileLock(entry / "lock"):
            if not _is_intact(entry):
                _decode(listing, settings, entry, keep_pixels=paths is None)
    hashes = np.load(entry / "hashes.npy")
    ids = np.lexsort((hashes, listing.labels))
    images: Images
    if paths:
        images = FileImages([paths[index] for index in ids], *shape)
    else:
        images = DecodedImages(np.load(entry / "pixels.npy", mmap_mode="r"), ids, streamed=too_large)
    reserved = np.zeros(count, bool) if listing.reserved is None else listing.reserved
    content = digest(array_digest(hashes, listing.labels, reserved), listing.class_names)
    return Split(images, listing.labels[ids], ids, reserved[ids], listing.class_names, content, hashes[ids], listing)


def _is_intact(entry: Path) -> bool:
    if not (entry / CHECKSUMS).exists():
        return False
    stored = (entry / CHECKSUMS).read_bytes().split()
    if damaged := [name for name in FILES if _checksum(entry / name) not in stored]:
        NOTES.warning(f"{entry / damaged[0]} does not match its checksum, so the images are decoded again.")
    return not damaged


def _checksum(path: Path) -> bytes:
    if not path.exists():
        return b""
    if (status := path.stat()).st_size > MOST_BYTES_CHECKED:
        return f"{status.st_size}-{status.st_mtime_ns}".encode()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().encode()


def _decode(listing: Listing, settings: ImageSettings, entry: Path, keep_pixels: bool) -> None:
    count = len(listing.labels)
    hashes = np.zeros(count, np.uint64)
    problems = []
    for name in (CHECKSUMS, *FILES):  # not written over, since another process may have them mapped
        (entry / name).unlink(missing_ok=True)

    def decode(index: int, source: Encoded) -> bytes:
        try:
            image = open_rgb(source)
        except UnreadableImageError as error:
            problems.append(f"  {listing.name_of(index)}: {error}")
            return b""
        hashes[index] = content_hash(image)
        return centre_crop(image, settings.size, settings.crop_fraction).tobytes() if keep_pixels else b""

    # Threads only slow down thumbnails, whose decoding is mostly Python.
    threads = DECODER_THREADS if listing.paths or settings.size > 64 else 1
    sources = enumerate(listing.images())
    with (entry / "pixels.npy").open("wb") as pixels, ThreadPoolExecutor(threads) as pool:
        shape = (count if keep_pixels else 0, settings.size, settings.size, 3)
        np.lib.format.write_array_header_1_0(pixels, {"descr": "|u1", "fortran_order": False, "shape": shape})
        while block := list(itertools.islice(sources, 256)):
            pixels.writelines((pool.map if threads > 1 else map)(decode, *zip(*block, strict=True)))
        pixels.flush()
        os.fsync(pixels.fileno())
    if problems:
        more = [f"  and {len(problems) - PROBLEMS_SHOWN} more"] if len(problems) > PROBLEMS_SHOWN else []
        heading = f"{len(problems)} of the images cannot be read. Repair or remove them:"
        raise InputError("\n".join([heading, *sorted(problems)[:PROBLEMS_SHOWN], *more]))
    buffer = io.BytesIO()
    np.save(buffer, hashes)
    replace_file(entry / "hashes.npy", buffer.getvalue())
    replace_file(entry / CHECKSUMS, b"\n".join(_checksum(entry / name) for name in FILES))  # last: it marks the end
