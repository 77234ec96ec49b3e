"""Image data sets in the Parquet layout of the Hugging Face hub."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distcl.data.listing import Listing, SplitName, file_fingerprint, held_out_note, in_split
from distcl.errors import InputError
from distcl.hashing import digest

LABEL_COLUMNS = ("fine_label", "label", "labels")


def parquet_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if root.suffix == ".parquet" else []
    found = itertools.chain(*(root.glob(f"{'*/' * depth}*.parquet") for depth in range(3)))
    return sorted(path for path in found if not path.name.startswith("."))


def list_parquet(root: Path, split: SplitName, has_test: bool = False) -> Listing:
    """`has_test` says that the data set has a test split, even if its file is not here."""
    files = parquet_files(root)

    def named(*prefixes: str) -> list[Path]:
        return [path for path in files if path.name.startswith(prefixes) or path.parent.name in prefixes]

    train, validation, test = named("train"), named("val", "valid", "validation"), named("test")
    if not train and (validation or test):
        raise InputError(f"{root} has no train*.parquet file.")
    if not test:
        test, validation = validation, []
    if has_test and split == "test" and not test:
        raise InputError(f"{root} has no test*.parquet file.")
    try:
        return _listing(root, split, train or files, validation, test, has_test or bool(test))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Parquet files in {root}: {error}") from error


def _listing(
    root: Path, split: SplitName, train: list[Path], validation: list[Path], test: list[Path], has_test: bool
) -> Listing:
    _check_shards(train)
    schema = _open(train[0]).schema_arrow
    image_column, label_column = _columns(schema, train[0])
    class_names = _declared_names(schema, label_column)
    files = test if split == "test" and test else train + validation
    _check_shards(files)
    columns = [_labels(path, label_column) for path in files]
    values = list(itertools.chain(*columns))
    if class_names is None:
        seen = sorted({value for path in train for value in _labels(path, label_column)})
        class_names, index = [str(value) for value in seen], {value: i for i, value in enumerate(seen)}
    else:
        index = {i: i for i in range(len(class_names))}
    if unknown := set(values) - index.keys():
        raise InputError(f"The {split} split of {root} has the label {unknown.pop()!r}, which is no class.")
    labels = np.array([index[value] for value in values], np.int64)
    reserved = np.repeat([path in validation for path in files], [len(column) for column in columns])
    keep = np.ones(len(labels), bool) if has_test else in_split(labels, range(len(labels)), split)

    def images() -> Iterator[bytes]:
        for path in files:
            try:
                for batch in _open(path).iter_batches(256, columns=[image_column]):
                    yield from (cell or b"" for cell in batch.column(0).field("bytes").to_pylist())
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{path} is damaged: {error}") from error

    return Listing(
        class_names,
        labels[keep],
        lambda: itertools.compress(images(), keep),
        digest(file_fingerprint(files), split, has_test),
        str(root),
        reserved=reserved[keep],
        notes=[] if has_test else [held_out_note(root)],
    )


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


def _open(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} is damaged, or is not a Parquet file.") from error


def _labels(path: Path, column: str) -> list[Any]:
    file = _open(path)
    values = file.read([column]).column(0).to_pylist() if column in file.schema_arrow.names else [None]
    if None in values:
        raise InputError(f"{path}, row {values.index(None)}: {column} is missing.")
    return values


def _columns(schema: pa.Schema, path: Path) -> tuple[str, str]:
    images = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    labels = [name for name in LABEL_COLUMNS if name in schema.names]
    if not images or not labels:
        raise InputError(
            f"{path} needs an image column of {{bytes, path}} and a column named "
            f"{' or '.join(LABEL_COLUMNS)}. It has: {', '.join(schema.names)}."
        )
    return images[0], labels[0]


def _declared_names(schema: pa.Schema, column: str) -> list[str] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
