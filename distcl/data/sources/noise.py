"""Random images in the shape of CIFAR-100, for timing and checking steps where there is no data."""

from functools import cache

import numpy as np

from distcl.data.split import DecodedImages, Split
from distcl.hashing import generator

CLASSES, IMAGES_PER_CLASS, SIZE = 100, 60, 32


@cache
def noise_split() -> Split:
    rows = np.arange(CLASSES * IMAGES_PER_CLASS)
    pixels = generator("noise").integers(256, size=(len(rows), SIZE, SIZE, 3), dtype=np.uint8)
    names = [str(label) for label in range(CLASSES)]
    reserved, hashes = np.zeros(len(rows), bool), np.zeros(len(rows), np.uint64)
    return Split(DecodedImages(pixels, rows), rows // IMAGES_PER_CLASS, rows, reserved, names, "noise", hashes)
