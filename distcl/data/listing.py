"""What a source says about one split before any image is decoded."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from distcl.data.decoding import Encoded
from distcl.hashing import digest

SplitName = Literal["train", "test"]
Selection = SplitName | Literal["evaluation"]
"""The last is what a finished run is evaluated on: the source's own test split, or else all of the source."""
TEST_SHARE = 0.2


class LeftOut(NamedTuple):
    path: str
    reason: str


@dataclass
class Inventory:
    """What was found in a folder, for the user to check."""

    splits: dict[str, str] = field(default_factory=dict)
    """Where the train, validation and test images are. It lacks the splits that the source does not have."""
    left_out: list[LeftOut] = field(default_factory=list)

    def leave_out(self, path: object, reason: str) -> None:
        self.left_out.append(LeftOut(str(path), reason))


@dataclass
class Listing:
    class_names: list[str]
    labels: np.ndarray
    images: Callable[[], Iterable[Encoded]]
    fingerprint: str
    """Changes when the source does, and is cheap to compute."""
    origin: str
    paths: list[str] | None = None
    """The images' own files, if they have any."""
    reserved: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    inventory: Inventory = field(default_factory=Inventory)
    row_names: Callable[[int], str] | None = None
    """For images without files of their own."""

    def name_of(self, index: int) -> str:
        if self.paths:
            return self.paths[index]
        return self.row_names(index) if self.row_names else f"{self.origin}, row {index}"


def file_fingerprint(paths: Iterable[Path | str]) -> str:
    stats = ((path, os.stat(path)) for path in paths)
    return digest([(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats])


def share_of(count: int, share: float) -> int:
    """How many of a class's images to hold out: at least one, and never the last."""
    return min(count - 1, max(1, round(count * share)))


def in_split(labels: np.ndarray, names: Iterable[object], split: SplitName) -> np.ndarray:
    """Divides a source that has no test split, by name alone, so that a search opens no test image."""
    rank = np.array([digest(name) for name in names])
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        is_test[rows[np.argsort(rank[rows], kind="stable")[: share_of(len(rows), TEST_SHARE)]]] = True
    return is_test if split == "test" else ~is_test


def held_out_note(origin: object) -> str:
    return f"{origin} has no test split, so {TEST_SHARE:.0%} of each class is held out as one."
