"""Image data sets in the Parquet layout of the Hugging Face hub."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from distcl.data.layout import Role, plain_role, role_of
from distcl.data.listing import Inventory, Listing, Selection, file_fingerprint, held_out_note, in_split
from distcl.data.parquet_rows import columns_of, declared_names, has_images, read_images, read_labels, referenced_files
from distcl.errors import InputError, listed
from distcl.hashing import digest

NO_LABEL = (None, -1)
"""The hub marks an unlabelled image with -1."""
_PREFIXES: dict[str, Role] = {"train": "train", "val": "validation", "test": "test"}


def parquet_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if root.suffix == ".parquet" else []
    found = itertools.chain(*(root.glob(f"{'*/' * depth}*.parquet") for depth in range(3)))
    return sorted(path for path in found if not path.name.startswith("."))


def _role(path: Path) -> Role | None:
    by_prefix = next((role for prefix, role in _PREFIXES.items() if path.name.lower().startswith(prefix)), None)
    return by_prefix or role_of(path.stem) or plain_role(path.parent.name)


def list_parquet(root: Path, split: Selection, has_test: bool = False) -> Listing:
    """`has_test` says that the data set has a test split, even if its file is not here."""
    try:
        inventory = Inventory()
        files = _files_by_split(root, inventory, needs_train=split != "evaluation", keeps_test=has_test)
        if has_test and split == "test" and not files["test"]:
            raise InputError(f"{root} has no test*.parquet file.")
        inventory.splits = {role: listed(paths, 2) for role, paths in files.items() if paths}
        return _listing(root, split, files, has_test or bool(files["test"]), inventory)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Parquet files in {root}: {error}") from error


def _files_by_split(root: Path, inventory: Inventory, needs_train: bool, keeps_test: bool) -> dict[str, list[Path]]:
    every = parquet_files(root)
    files = list(filter(has_images, every)) or every
    train, validation, test = ([each for each in files if _role(each) == role] for role in _PREFIXES.values())
    if not (train or validation or test):
        train = files
    if not train and needs_train:
        raise InputError(f"{root} has no train*.parquet file.")
    for path in every:
        if path not in {*train, *validation, *test}:
            inventory.leave_out(path, "not one of the splits" if path in files else "has no column of images")
    if train and test and not keeps_test and _is_unlabelled(test, train):
        for path in test:
            inventory.leave_out(path, "a test split without labels")
        test = []
    return {"train": train, "validation": validation if test else [], "test": test or validation}


def _is_unlabelled(test: list[Path], train: list[Path]) -> bool:
    """It reads no test image. A damaged file is reported once its images are needed."""
    column = columns_of(train[0])[1]
    with suppress(InputError, pa.ArrowException, OSError):
        return all(value in NO_LABEL for path in test for value in read_labels(path, column))
    return False


def _listing(
    root: Path, split: Selection, by_split: dict[str, list[Path]], has_test: bool, inventory: Inventory
) -> Listing:
    train, validation, test = by_split.values()
    files = test if split != "train" and test else train + validation
    naming = files if split == "evaluation" else train
    _check_shards(naming)
    _check_shards(files)
    image_column, label_column = columns_of(naming[0])
    class_names, index = _classes(naming, label_column)
    columns = [read_labels(path, label_column) for path in files]
    for path, values in zip(files, columns, strict=True):
        if unknown := set(values) - index.keys() - set(NO_LABEL):
            raise InputError(f"{path} has the label {unknown.pop()!r}, which is no class of the training split.")
        if count := sum(value not in index for value in values):
            inventory.leave_out(f"{count:,} of the rows of {path}", "without a label")
    labels = np.array([index.get(value, -1) for values in columns for value in values], np.int64)
    file_of = np.repeat(np.arange(len(files)), [len(values) for values in columns])
    keep = labels >= 0
    if not has_test and split != "evaluation":
        keep &= in_split(labels, range(len(labels)), split)
    referenced = [referenced_files(path, image_column, root if root.is_dir() else root.parent) for path in files]
    positions = np.flatnonzero(keep)

    def images() -> Iterator[bytes | Path]:
        for path, own_files in zip(files, referenced, strict=True):
            yield from read_images(path, image_column, own_files)

    def row_name(kept: int) -> str:
        number = file_of[positions[kept]]
        return f"{files[number]}, row {positions[kept] - np.searchsorted(file_of, number)}"

    return Listing(
        class_names,
        labels[keep],
        lambda: itertools.compress(images(), keep),
        digest(file_fingerprint([*files, *(path for each in referenced for path in each.values())]), split, has_test),
        str(root),
        reserved=np.array([path in validation for path in files])[file_of][keep],
        notes=[] if has_test else [held_out_note(root)],
        inventory=inventory,
        row_names=row_name,
    )


def _classes(files: list[Path], column: str) -> tuple[list[str], dict[object, int]]:
    """Their names, and the label of each value in the column."""
    if (names := declared_names(files[0], column)) is not None:
        return names, {label: label for label in range(len(names))}
    seen = sorted({value for path in files for value in read_labels(path, column)} - {None})
    return [str(value) for value in seen], {value: label for label, value in enumerate(seen)}


def _check_shards(files: list[Path]) -> None:
    """A missing shard would otherwise train on part of the data without a word."""
    for path in files:
        stem, found, rest = path.stem.partition("-of-")
        total = rest.partition("-")[0]
        if found and total.isdigit():
            prefix = stem.rpartition("-")[0]
            present = sum(other.name.startswith(f"{prefix}-") for other in files)
            if present != int(total):
                raise InputError(f"{path.parent} has {present} {prefix} shards, and should have {int(total)}.")
