"""Class folders, with or without train, val and test splits, and Tiny ImageNet's flat `val/`."""

import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np

from distcl.data.decoding import IMAGE_SUFFIXES
from distcl.data.listing import Listing, SplitName, file_fingerprint, held_out_note, in_split
from distcl.errors import InputError

Labelled = list[tuple[str, Path]]
NAMES_SHOWN = 5


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name))


def find_images(folder: Path, skipped: list[Path]) -> list[Path]:
    """The images at any depth, sorted. Other visible files are added to `skipped`."""
    images: list[Path] = []
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if not _is_clutter(name)]
        for path in (Path(parent, name) for name in names if not _is_clutter(name)):
            if path.suffix.lower() in IMAGE_SUFFIXES and path.exists():
                images.append(path)
            elif not path.name.endswith("_boxes.txt"):  # part of Tiny ImageNet
                skipped.append(path)
    return sorted(images)


def skipped_note(skipped: list[Path]) -> list[str]:
    more = f" and {len(skipped) - NAMES_SHOWN} more" if len(skipped) > NAMES_SHOWN else ""
    names = ", ".join(map(str, sorted(skipped)[:NAMES_SHOWN]))
    return [f"Skipped, as not images, in no class or empty: {names}{more}."] if skipped else []


def _labelled(folder: Path | None, skipped: list[Path], wanted: Callable[[str], bool]) -> Labelled:
    if folder is None:
        return []
    if (annotations := folder / "val_annotations.txt").exists():
        return [(name, path) for name, path in _annotated(annotations) if wanted(name)]
    found = []
    skipped += [path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()]
    for class_folder in _subfolders(folder):
        name = unicodedata.normalize("NFC", class_folder.name)  # macOS stores accents decomposed
        if wanted(name):
            images = find_images(class_folder, skipped)
            found += [(name, path) for path in images]
            if not images:
                skipped.append(class_folder)
    return found


def _annotated(annotations: Path) -> Labelled:
    found = []
    for number, line in enumerate(annotations.read_text("utf-8-sig").splitlines(), 1):
        if fields := line.split():
            path = annotations.parent / "images" / fields[0]
            if len(fields) < 2 or not path.is_file():
                raise InputError(f"{annotations}, line {number}: expected an image in images/ and its class.")
            found.append((fields[1], path))
    return sorted(found)


def _has_labels(folder: Path) -> bool:
    """Tiny ImageNet's and ImageNet's own test folders have none."""
    return (folder / "val_annotations.txt").exists() or any(path.name != "images" for path in _subfolders(folder))


def _split_folders(root: Path) -> tuple[Path, Path | None, Path | None]:
    children = {path.name.lower(): path for path in _subfolders(root)}
    if len(children) == 1 and (only := next(iter(children.values()))).joinpath("train").is_dir():
        return _split_folders(only)  # the folder that an archive was unpacked in
    if "train" not in children or not _subfolders(children["train"]):  # a class may be called train
        return root, None, None
    validation = next((children[name] for name in ("val", "valid", "validation") if name in children), None)
    if validation and not _has_labels(validation):
        raise InputError(f"{validation} needs one folder for each class, or a val_annotations.txt.")
    if "test" in children and _has_labels(children["test"]):
        return children["train"], validation, children["test"]
    return children["train"], None, validation


def list_folders(root: Path, split: SplitName, subset: Callable[[list[str]], list[str]] | None = None) -> Listing:
    """`subset` picks the classes to use from the sorted names of all."""
    train_folder, validation_folder, test_folder = _split_folders(root)
    chosen = set(subset([path.name for path in _subfolders(train_folder)])) if subset else None
    skipped: list[Path] = []

    def labelled(folder: Path | None) -> Labelled:
        return _labelled(folder, skipped, lambda name: chosen is None or name in chosen)

    files = labelled(train_folder)
    index = {name: label for label, name in enumerate(sorted({name for name, _ in files}))}
    if not index:
        raise InputError(f"{root} has no data: expected one folder of images for each class, or Parquet files.")
    if split == "test" and test_folder:
        files, reserved = labelled(test_folder), []
    else:
        reserved = labelled(validation_folder)
    is_reserved = np.arange(len(files) + len(reserved)) >= len(files)
    files += reserved
    for name, path in files:
        if name not in index:
            raise InputError(f"{path} is of the class {name}, which has no images in {train_folder}.")
    labels = np.array([index[name] for name, _ in files], np.int64)
    keep = np.ones(len(files), bool) if test_folder else in_split(labels, (p.name for _, p in files), split)
    paths = [path for (_, path), kept in zip(files, keep, strict=True) if kept]
    notes = skipped_note(skipped) + ([] if test_folder else [held_out_note(root)])
    return Listing(
        list(index),
        labels[keep],
        lambda: paths,
        file_fingerprint(paths),
        str(root),
        paths,
        is_reserved[keep],
        notes,
    )
