"""Recognises a photo that has been saved again or resized, by a perceptual hash and then by a thumbnail.

The hash only proposes pairs. On its own it would join different pictures of one shape, and it is blind to colour.
"""

import numpy as np
from PIL import Image

from distcl.hashing import generator

SIDE, COLOUR_SIDE = 12, 3
SIGNATURE_BYTES = SIDE**2 + 2 * COLOUR_SIDE**2 + 1
_BRIGHTNESS, _COLOUR, _SHORTER_SIDE = slice(SIDE**2), slice(SIDE**2, -1), -1

HASH_BYTES = 32
MOST_BITS_APART = 80
SORTINGS, BYTES_SORTED_BY, NEIGHBOURS = 32, 4, 4
"""Each sorting by a few bytes of the hash puts most copies side by side, so there is no need to compare all pairs."""
ROWS_AT_ONCE = 8192


def signature(image: Image.Image) -> np.ndarray:
    """A thumbnail's brightness, its colour more coarsely, and the picture's shorter side. Runs store these."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("YCbCr")
    brightness, colour = np.asarray(small)[..., 0], np.asarray(small.reduce(SIDE // COLOUR_SIDE))[..., 1:]
    return np.concatenate([brightness.ravel(), colour.ravel(), np.array([min(255, *image.size)], np.uint8)])


def no_signatures(count: int) -> np.ndarray:
    """Blank signatures, which match no image."""
    return np.zeros((count, SIGNATURE_BYTES), np.uint8)


def look_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of signatures, whether they differ by no more than compression and resampling explain."""
    # In grey levels. A large picture averages such errors out, so a small change to it is a real one.
    tolerance = 6 + 350 / np.minimum(first[:, _SHORTER_SIDE], second[:, _SHORTER_SIDE]).clip(min=20)
    gaps = np.abs(first.astype(np.float32) - second)
    typical_gap = np.sqrt(np.square(gaps[:, _BRIGHTNESS]).mean(1))
    contrast = np.maximum(first[:, _BRIGHTNESS].std(1), second[:, _BRIGHTNESS].std(1))
    return (
        (gaps[:, _BRIGHTNESS].max(1) <= tolerance)
        & (gaps[:, _COLOUR].max(1) <= tolerance / 2)
        & (typical_gap <= tolerance / 3.5)
        & (typical_gap + 0.5 <= 0.7 * contrast)  # a blank thumbnail says nothing of the picture's detail
    )


def photo_numbers(hashes: np.ndarray, signatures: np.ndarray | None) -> np.ndarray:
    """One number for all images that are copies of each other, also through a third. `hashes` are of their pixels."""
    # Sorted by content, so that the order of the files decides nothing.
    _, firsts, distinct = np.unique(hashes, return_index=True, return_inverse=True)
    return distinct if signatures is None else _joined_by_likeness(signatures[firsts])[distinct]


def _joined_by_likeness(signatures: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # not at the top, so that `distcl predict` starts without it

    count, rng = len(signatures), generator("sortings")
    photos, hashes = np.arange(count), _perceptual_hashes(signatures)
    # A small set can afford more comparisons, which find poorer copies.
    neighbours = min(count - 1, max(NEIGHBOURS, 100_000 // max(count, 1)))
    for _ in range(1 if neighbours == count - 1 else SORTINGS):
        keys = np.ascontiguousarray(hashes[:, rng.permutation(HASH_BYTES)[:BYTES_SORTED_BY]]).view(">u4")[:, 0]
        order = np.argsort(keys, kind="stable")
        pairs = order[_near_pairs(np.take(hashes, order, 0).view(np.uint64), neighbours)]
        pairs = pairs[photos[pairs[:, 0]] != photos[pairs[:, 1]]]
        blocks = np.split(pairs, range(ROWS_AT_ONCE, len(pairs), ROWS_AT_ONCE))
        copies = photos[np.concatenate([each[look_alike(*signatures[each.T])] for each in blocks])]
        if len(copies):
            links = coo_array((np.ones(len(copies), bool), tuple(copies.T)), shape=(count, count))
            photos = csgraph.connected_components(links, directed=False)[1][photos]
    return photos


def _near_pairs(hashes: np.ndarray, neighbours: int) -> np.ndarray:
    words = np.ascontiguousarray(hashes.T)
    pairs: list[np.ndarray] = [np.zeros((0, 2), np.int64)]
    for step in range(1, neighbours + 1):
        apart = np.sum([np.bitwise_count(each[step:] ^ each[:-step]) for each in words], 0, np.uint16)
        pairs.append(np.flatnonzero(apart <= MOST_BITS_APART)[:, None] + [0, step])
    return np.concatenate(pairs)


def _perceptual_hashes(signatures: np.ndarray) -> np.ndarray:
    """The signs of random sums of a thumbnail's gradients. They are whole numbers, so every machine agrees."""
    basis = np.eye(SIDE**2, dtype=np.float32).reshape(-1, SIDE, SIDE)
    gradients = np.hstack([np.diff(basis, axis=axis).reshape(SIDE**2, -1) for axis in (1, 2)])
    signs = generator("perceptual hash").choice(np.array([-1, 1], np.float32), (gradients.shape[1], 8 * HASH_BYTES))
    weights = gradients @ signs
    blocks = np.split(signatures[:, _BRIGHTNESS], range(ROWS_AT_ONCE, len(signatures), ROWS_AT_ONCE))
    return np.concatenate([np.packbits(each @ weights > 0, axis=1) for each in blocks])
