"""Class folders, with or without train, val and test splits, and Tiny ImageNet's flat `val/`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from distcl.config.settings import Layout
from distcl.data.class_names import composed
from distcl.data.image_files import entries, find_images, subfolders
from distcl.data.layout import ANNOTATIONS, IN_NO_CLASS, NO_IMAGES, find_splits
from distcl.data.listing import Inventory, Listing, Selection, file_fingerprint, held_out_note, in_split
from distcl.errors import InputError

Labelled = list[tuple[str, str]]


def _labelled(folder: Path, inventory: Inventory, wanted: Callable[[str], bool]) -> Labelled:
    if (annotations := folder / ANNOTATIONS).exists():
        return [(name, str(path)) for name, path in _annotated(annotations) if wanted(name)]
    found = []
    class_folders, loose = entries(folder, inventory)
    for path in loose:
        inventory.leave_out(path, IN_NO_CLASS)
    for class_folder in class_folders:
        name = composed(class_folder.name)
        if wanted(name):
            inside = Inventory()
            if images := find_images(class_folder, inside):
                found += [(name, path) for path in images]
                inventory.left_out += inside.left_out
            else:
                inventory.leave_out(class_folder, NO_IMAGES)
    return found


def _annotated(annotations: Path) -> list[tuple[str, Path]]:
    found = []
    for number, line in enumerate(annotations.read_text("utf-8-sig").splitlines(), 1):
        if fields := line.split():
            path = annotations.parent / "images" / fields[0]
            if len(fields) < 2 or not path.is_file():
                raise InputError(f"{annotations}, line {number}: expected an image in images/ and its class.")
            found.append((fields[1], path))
    return sorted(found)


def list_folders(
    root: Path, split: Selection, layout: Layout, subset: Callable[[list[str]], list[str]] | None = None
) -> Listing:
    """`subset` picks the classes to use from the sorted names of all."""
    inventory = Inventory()
    folders = find_splits(root, layout, inventory, needs_train=split != "evaluation")
    places = {"train": ", ".join(map(str, folders.train)), "validation": folders.validation, "test": folders.test}
    inventory.splits = {role: str(place) for role, place in places.items() if place}
    chosen = set(subset([path.name for each in folders.train for path in subfolders(each)])) if subset else None

    def labelled(*parents: Path | None) -> Labelled:
        return [
            pair
            for parent in filter(None, parents)
            for pair in _labelled(parent, inventory, lambda name: chosen is None or name in chosen)
        ]

    files = labelled(folders.test) if split == "evaluation" and folders.test else labelled(*folders.train)
    index = {name: label for label, name in enumerate(sorted({name for name, _ in files}))}
    if not index:
        raise InputError(f"{root} has no data: expected one folder of images for each class, or Parquet files.")
    if split == "test" and folders.test:
        files = labelled(folders.test)
    reserved = labelled(folders.validation) if split == "train" else []
    is_reserved = np.arange(len(files) + len(reserved)) >= len(files)
    files += reserved
    for name, path in files:
        if name not in index:
            raise InputError(f"{path} is of the class {name}, which has no images in {places['train']}.")
    labels = np.array([index[name] for name, _ in files], np.int64)
    keep = np.ones(len(files), bool)
    if not folders.test and split != "evaluation":
        keep = in_split(labels, (os.path.basename(path) for _, path in files), split)
    paths = [path for (_, path), kept in zip(files, keep, strict=True) if kept]
    fingerprint, notes = file_fingerprint(paths), [] if folders.test else [held_out_note(root)]
    images = partial(map, Path, paths)
    return Listing(
        list(index), labels[keep], images, fingerprint, str(root), paths, is_reserved[keep], notes, inventory
    )
