"""Image data sets in the Parquet layout of the Hugging Face hub."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from distcl.data.listing import Inventory, Listing, Selection, file_fingerprint
from distcl.data.sources.layout import Role, plain_role, role_of
from distcl.data.sources.parquet_rows import (
    columns_of,
    declared_names,
    has_images,
    read_images,
    read_labels,
    referenced_files,
)
from distcl.errors import InputError, listed

NO_LABEL = (None, -1, "")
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
        return not any(_is_label(value) for path in test for value in read_labels(path, column))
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
    class_names = _class_names(naming, label_column)
    columns = [_labels(path, label_column, class_names, declared_names(naming[0], label_column)) for path in files]
    for path, values in zip(files, columns, strict=True):
        if count := values.count(-1):
            inventory.leave_out(f"{count:,} of the rows of {path}", "without a label")
    labels = np.array([label for values in columns for label in values], np.int64)
    file_of = np.repeat(np.arange(len(files)), [len(values) for values in columns])
    referenced = [referenced_files(path, image_column, root if root.is_dir() else root.parent) for path in files]

    def images() -> Iterator[bytes | Path]:
        for path, own_files in zip(files, referenced, strict=True):
            yield from read_images(path, image_column, own_files)

    return Listing(
        class_names,
        labels,
        images,
        file_fingerprint([*files, *(path for each in referenced for path in each.values())]),
        str(root),
        reserved=np.array([path in validation for path in files])[file_of],
        inventory=inventory,
        row_names=lambda row: f"{files[file_of[row]]}, row {row - np.searchsorted(file_of, file_of[row])}",
        split_by=None if has_test else range(len(labels)),
    ).only(labels >= 0)


def _class_names(files: list[Path], column: str) -> list[str]:
    """Those that the first file declares come first, so that its numbers are the labels."""
    if not any(declared := [declared_names(path, column) or [] for path in files]):
        values = {value for path in files for value in read_labels(path, column) if _is_label(value)}
        return list(map(str, sorted(values, key=lambda value: (isinstance(value, str), value))))
    names = next(filter(None, declared))
    return names + list(dict.fromkeys(name for each in declared if each != names for name in each if name not in names))


def _labels(path: Path, column: str, class_names: list[str], usual_names: list[str] | None) -> list[int]:
    """A number means what its own file says. A file that says nothing goes by `usual_names`. -1 stands for none."""
    values, label_of = read_labels(path, column), {name: label for label, name in enumerate(class_names)}
    name_of = dict(enumerate(declared_names(path, column) or usual_names or []))
    labels = {}
    for value in filter(_is_label, set(values)):
        name = name_of.get(value) if name_of and not isinstance(value, str) else str(value)
        if name not in label_of:
            raise InputError(f"{path} has the label {name or value!r}, which is no class of the training split.")
        # Two classes may share a name, as ImageNet's cranes do.
        labels[value] = int(value) if value in name_of and class_names[int(value) :][:1] == [name] else label_of[name]
    return [labels.get(value, -1) for value in values]


def _is_label(value: object) -> bool:
    return value not in NO_LABEL and value == value  # pandas writes a missing number as NaN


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
