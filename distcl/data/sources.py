"""From a data set's name or folder to its splits."""

from pathlib import Path

import numpy as np

from distcl.config.presets import NAMED_DATASETS
from distcl.config.settings import AnySettings, Layout
from distcl.data.cache import cached_split
from distcl.data.cifar import list_hub_copy, list_python_folder, python_folder
from distcl.data.folders import list_folders
from distcl.data.image_files import holds_images, readable
from distcl.data.listing import Listing, SplitName, in_split
from distcl.data.parquet import list_parquet, parquet_files
from distcl.data.parquet_rows import has_images
from distcl.data.split import Split
from distcl.errors import InputError
from distcl.hashing import array_digest

# Classes and training images of the whole data sets. ImageNet-100's count depends on its subset.
FULL_SIZES = {
    "cifar100": (100, 50_000),
    "tiny-imagenet": (200, 100_000),
    "imagenet100": (100, None),
    "imagenet1000": (1000, 1_281_167),
}


def load_split(settings: AnySettings, split: SplitName, may_be_empty: bool = False) -> Split:
    with readable():
        listing = _list(settings.dataset, settings.data, settings.layout, split)
    if len(listing.labels) == 0 and not may_be_empty:
        raise InputError(f"{listing.origin} has no images for its {split} split.")
    if split == "train" and not is_whole(settings.dataset, len(listing.class_names), len(listing.labels)):
        listing.notes.append(
            f"This copy is not the whole of {settings.dataset}: it has {len(listing.labels):,} "
            f"training images of {len(listing.class_names)} classes."
        )
    return cached_split(listing, settings.images, needs_originals=settings.augment.crop == "resized")


def is_whole(dataset: str, classes: int, images: int) -> bool:
    full_classes, full_images = FULL_SIZES.get(dataset, (classes, images))
    return classes == full_classes and full_images in (None, images)


def imagenet100_subset(class_names: list[str]) -> list[str]:
    """DKT's hundred classes. A folder that holds no more than a hundred is taken as it is."""
    if len(class_names) <= 100:
        return class_names
    if len(class_names) != 1000:
        raise InputError(f"imagenet100 needs 100 or 1000 class folders, not {len(class_names)}.")
    return [class_names[index] for index in sorted(np.random.RandomState(1993).permutation(1000)[:100])]


def _list(dataset: str, data: str | None, layout: Layout, split: SplitName) -> Listing:
    named = dataset in NAMED_DATASETS
    if data and (dataset == "digits" or not named):
        raise InputError(f"--data gives a local copy of a named data set, and {dataset} takes none.")
    if dataset == "digits":
        return _list_digits(split)
    if named and data is None:
        if dataset == "cifar100":
            return list_hub_copy(split)
        raise InputError(f"distcl cannot download {dataset}. Give your copy's folder with --data PATH.")
    root = Path(data or dataset)
    if not root.exists():
        raise InputError(f"The data path {root} does not exist.")
    if folder := python_folder(root):
        return list_python_folder(folder, split)
    if _is_parquet(root, layout):
        return list_parquet(root, split, has_test=named)
    if dataset == "cifar100" and not (root / "train").is_dir():
        raise InputError(f"{root} holds no CIFAR-100: expected train*.parquet files or cifar-100-python.")
    return list_folders(root, split, layout, imagenet100_subset if dataset == "imagenet100" else None)


def list_for_evaluation(root: Path, layout: Layout) -> Listing:
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    with readable():
        if _is_parquet(root, layout):
            return list_parquet(root, "evaluation")
        return list_folders(root, "evaluation", layout)


def _is_parquet(root: Path, layout: Layout) -> bool:
    """A table of captions or other facts beside the images does not make a folder a Parquet data set."""
    files = parquet_files(root)
    if root.is_file():
        if not files:
            raise InputError(f"The data path {root} is a file. Give a folder; unpack an archive first.")
        return True
    return bool(files) and (not holds_images(root) or (layout == "auto" and any(map(has_images, files))))


def _list_digits(split: SplitName) -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    keep = in_split(digits.target, range(len(digits.target)), split)
    pixels = (digits.images[keep] * (255 / 16)).round().astype(np.uint8)
    labels = digits.target[keep].astype(np.int64)
    return Listing(list("0123456789"), labels, lambda: pixels, array_digest(pixels), "digits")
