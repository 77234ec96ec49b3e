"""The labels and images of one Parquet file in the layout of the Hugging Face hub."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distcl.errors import InputError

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
    """By the file's statistics, which spares reading its images."""
    metadata = _open(path).metadata
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    counts = [each.statistics for each in chunks if each.path_in_schema == f"{column}.bytes"]
    return all(each is not None and each.has_null_count and each.null_count == 0 for each in counts)
