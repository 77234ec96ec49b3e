"""How often different CIFAR-100 photos are taken for copies, and how often real copies are found.

python benchmarks/copies.py CIFAR100 [--photos 5000 50000]
"""

import argparse
import io

import numpy as np
from PIL import Image

from distcl.data.likeness import photo_numbers, signature
from own_data import cifar100


def as_jpeg(photo: Image.Image, quality: int) -> Image.Image:
    photo.save(file := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(file)


COPIES = {
    "JPEG 70": lambda photo: as_jpeg(photo, 70),
    "JPEG 40": lambda photo: as_jpeg(photo, 40),
    "Twice the size": lambda photo: photo.resize((64, 64)),
    "Half the size": lambda photo: photo.resize((16, 16)),
    "1.5 times, by nearest pixel": lambda photo: photo.resize((48, 48), Image.Resampling.NEAREST),
}


def grouped(*sets: list[Image.Image]) -> np.ndarray:
    signatures = np.stack([signature(image) for each in sets for image in each])
    return photo_numbers(np.arange(len(signatures)), signatures).reshape(len(sets), -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--photos", type=int, nargs="+", default=[5000, 50_000])
    arguments = parser.parse_args()
    images = cifar100(arguments.data)[0].images
    print(f"| Photos | Joined to another | {' | '.join(COPIES)} |")
    for count in arguments.photos:
        photos = [images.open(row) for row in np.random.default_rng(0).permutation(50_000)[:count]]
        (numbers,) = grouped(photos)
        found = [np.equal(*grouped(photos, list(map(copy, photos)))).mean() for copy in COPIES.values()]
        shares = [(np.bincount(numbers)[numbers] > 1).mean(), *found]
        print(f"| {count:,} | {' | '.join(f'{share:.2%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
