"""Decodes and checks a split once, into a cache that concurrent processes share."""

import hashlib
import io
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL
from filelock import FileLock

from distcl.config.settings import ImageSettings
from distcl.data.cache_space import (
    CHECKSUMS,
    FACTS,
    LOCK,
    PIXELS,
    cache_folder,
    empty,
    evict_oldest,
    mark_used,
    new_entry,
)
from distcl.data.decoding import BITS_USED, Encoded, UnreadableImageError, centre_crop, content_hash, open_rgb
from distcl.data.likeness import no_signatures, signature
from distcl.data.listing import Listing
from distcl.data.split import DECODER_THREADS, DecodedImages, FileImages, Images, Split, content_digest
from distcl.errors import NOTES, InputError, naming_path
from distcl.files import replace_file
from distcl.hashing import digest

CACHE_VERSION = 3
PROBLEMS_SHOWN = 50
FILES = (PIXELS, FACTS)
MOST_BYTES_CHECKED = 2**32
"""A larger file would be slow to read at every start, so its size and time of change stand for its checksum."""


def cached_split(listing: Listing, settings: ImageSettings, needs_originals: bool, grey_bits: int | None) -> Split:
    """Without `grey_bits`, 16-bit grey images get the one scale that fits the brightest of them."""
    count = len(listing.labels)
    too_large = count * settings.size**2 * 3 > settings.resident_mb * 2**20
    paths = listing.paths if too_large or needs_originals else None
    shape = (settings.size, settings.crop_fraction)
    key = digest(CACHE_VERSION, PIL.__version__, listing.fingerprint, None if paths else shape, grey_bits)
    with naming_path(f"the cache {cache_folder() / 'decoded' / key}"):
        entry = new_entry(key)
        with FileLock(entry / LOCK):
            if not _is_intact(entry):
                _decode(listing, settings, entry, paths is None, grey_bits)
            with np.load(entry / FACTS) as facts:
                hashes, signatures, grey_bits = facts["hashes"], facts["signatures"], int(facts["grey_bits"]) or None
            pixels = np.load(entry / PIXELS, mmap_mode="r")
            mark_used(entry, pixels)
        evict_oldest()
    ids = np.lexsort((hashes, listing.labels))
    images: Images
    if paths:
        images = FileImages([paths[index] for index in ids], *shape, grey_bits)
    else:
        images = DecodedImages(pixels, ids, streamed=too_large)
    reserved = np.zeros(count, bool) if listing.reserved is None else listing.reserved
    names, labels = listing.class_names, listing.labels
    content = content_digest(hashes, labels, reserved, names)
    return Split(
        images, labels[ids], ids, reserved[ids], names, content, hashes[ids], listing, grey_bits, signatures[ids]
    )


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


def _decode(listing: Listing, settings: ImageSettings, entry: Path, keep_pixels: bool, grey_bits: int | None) -> None:
    count = len(listing.labels)
    hashes, signatures, bits_used = np.zeros(count, np.uint64), no_signatures(count), {0}
    problems = []
    empty(entry)

    def decode(index: int, source: Encoded) -> bytes:
        try:
            image = open_rgb(source, grey_bits)
        except UnreadableImageError as error:
            problems.append(f"  {listing.name_of(index)}: {error}")
            return b""
        hashes[index], signatures[index] = content_hash(image), signature(image)
        bits_used.add(image.info.get(BITS_USED, 0))
        return centre_crop(image, settings.size, settings.crop_fraction).tobytes() if keep_pixels else b""

    # Threads only slow down thumbnails, whose decoding is mostly Python.
    threads = DECODER_THREADS if listing.paths or settings.size > 64 else 1
    sources = enumerate(listing.images())
    with (entry / PIXELS).open("wb") as pixels, ThreadPoolExecutor(threads) as pool:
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
    if grey_bits is None and 0 < max(bits_used) < 16:
        return _decode(listing, settings, entry, keep_pixels, max(bits_used))
    buffer = io.BytesIO()
    np.savez(buffer, hashes=hashes, signatures=signatures, grey_bits=grey_bits or max(bits_used))
    replace_file(entry / FACTS, buffer.getvalue())
    replace_file(entry / CHECKSUMS, b"\n".join(_checksum(entry / name) for name in FILES))  # last: it marks the end
