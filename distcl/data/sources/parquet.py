"""Image data sets in the Parquet layout of the Hugging Face hub."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distcl.data.listing import Inventory, Listing, Selection, file_fingerprint
from distcl.data.sources.layout import Role, plain_role, role_of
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


def list_parquet(root: Path, split: Selection, test_role: Role | None = None) -> Listing:
    """`test_role` is the split that a published data set is tested on, even if its files are not here."""
    try:
        inventory = Inventory()
        files = _files_by_split(root, inventory, split != "evaluation", test_role)
        if test_role and split == "test" and not files["test"]:
            raise InputError(f"{root} has no {test_role}*.parquet file.")
        inventory.splits = {role: listed(paths, 2) for role, paths in files.items() if paths}
        return _listing(root, split, files, bool(test_role or files["test"]), inventory)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Parquet files in {root}: {error}") from error


def _files_by_split(
    root: Path, inventory: Inventory, needs_train: bool, test_role: Role | None
) -> dict[str, list[Path]]:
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
    is_withheld = test_role == "validation" and bool(validation)  # as ImageNet's test labels are
    if train and test and (is_withheld or (not test_role and _is_unlabelled(test, train))):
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
    """Each row's label, or -1. Numbers are read by the file's own class names, or else by `usual_names`."""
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


LABEL_COLUMNS = ("fine_label", "label", "labels")


def _open(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} is damaged, or is not a Parquet file.") from error


def _image_columns(schema: pa.Schema) -> list[str]:
    return [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]


def has_images(path: Path) -> bool:
    """A file that cannot be opened counts as having them, so that it is reported if it is needed."""
    try:
        return bool(_image_columns(pq.read_schema(path)))
    except (pa.ArrowException, OSError):
        return True


def columns_of(path: Path) -> tuple[str, str]:
    """The names of the image column and the label column."""
    schema = _open(path).schema_arrow
    images, labels = _image_columns(schema), [name for name in LABEL_COLUMNS if name in schema.names]
    if not images or not labels:
        raise InputError(
            f"{path} needs an image column of {{bytes, path}} and a column named "
            f"{' or '.join(LABEL_COLUMNS)}. It has: {', '.join(schema.names)}."
        )
    return images[0], labels[0]


def declared_names(path: Path, column: str) -> list[str] | None:
    metadata = json.loads((_open(path).schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    return metadata.get("info", {}).get("features", {}).get(column, {}).get("names")


def read_labels(path: Path, column: str) -> list[Any]:
    """None where a row has no label."""
    file = _open(path)
    if column not in file.schema_arrow.names:
        return [None] * file.metadata.num_rows
    return file.read([column]).column(0).to_pylist()


def _cells(path: Path, column: str) -> Iterator[dict[str, Any]]:
    try:
        for batch in _open(path).iter_batches(256, columns=[column]):
            yield from (cell or {} for cell in batch.column(0).to_pylist())
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def read_images(path: Path, column: str, files: dict[int, Path]) -> Iterator[bytes | Path]:
    return (files.get(row) or cell.get("bytes") or b"" for row, cell in enumerate(_cells(path, column)))


def referenced_files(path: Path, column: str, root: Path) -> dict[int, Path]:
    """By row, the files of the images that have a path and no bytes. They must lie inside `root`."""
    if _embeds_all(path, column):
        return {}
    files = {}
    for row, cell in enumerate(_cells(path, column)):
        if cell.get("path") and not cell.get("bytes"):
            name = cell["path"].replace("\\", "/").replace("\0", "")
            places = [Path(os.path.realpath(folder / name)) for folder in (path.parent, root)]
            inside = [each for each in places if each.is_relative_to(root.resolve())]
            if not any(map(os.path.isfile, inside)):
                fault = "does not exist" if inside else f"lies outside {root}, so distcl does not read it"
                raise InputError(f"{path}, row {row}: the image {cell['path']} {fault}.")
            files[row] = next(filter(os.path.isfile, inside))
    return files


def _embeds_all(path: Path, column: str) -> bool:
    """Whether every row holds its image's bytes. The file's statistics tell, so no image is read."""
    metadata = _open(path).metadata
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    counts = [each.statistics for each in chunks if each.path_in_schema == f"{column}.bytes"]
    return all(each is not None and each.has_null_count and each.null_count == 0 for each in counts)
