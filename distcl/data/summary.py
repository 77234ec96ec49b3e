"""What was read for a stream: its splits and classes, what was left out, and the images that occur twice."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from distcl.config.presets import NAMED_DATASETS
from distcl.data.class_names import alike_groups
from distcl.data.listing import Inventory, LeftOut
from distcl.data.split import Split
from distcl.data.stream import Stream
from distcl.errors import listed

NAMES_SHOWN = 10
IN_FULL = "--dry-run --json lists them all."


class ClassCount(NamedTuple):
    name: str
    training_images: int
    scored_images: int


@dataclass
class DataSummary:
    splits: dict[str, str]
    classes: list[ClassCount]
    left_out: list[LeftOut]
    trained_and_scored: list[list[str]] = field(default_factory=list)
    """Here and in `in_several_classes`, each inner list names the copies of one image."""
    in_several_classes: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, stream: Stream, dataset: str) -> "DataSummary":
        listings = [each.listing for each in dict.fromkeys([stream.train, stream.scored]) if each.listing]
        inventories = [each.inventory for each in listings] or [Inventory()]
        trained, scored = stream.train_rows(), stream.scored_rows()
        counts = (
            np.bincount(labels, minlength=len(stream.order)).tolist()
            for labels in (stream.train_labels[trained], stream.scored_labels[scored])
        )
        summary = cls(
            inventories[0].splits,
            list(map(ClassCount, stream.class_names, *counts)),
            sorted({each for inventory in inventories for each in inventory.left_out}),
            notes=list(dict.fromkeys(note for each in listings for note in each.notes)),
        )
        if dataset not in NAMED_DATASETS:  # a published benchmark is used as it is
            summary._find_duplicates(stream, trained, scored)
            summary.notes += _notes_on_classes(stream)
            used = len(trained) + (len(scored) if stream.scored is stream.train else 0)
            if unused := int((stream.train_labels >= 0).sum()) - used:
                summary.notes.append(f"Left out (by the scenario settings): {unused:,} of the images.")
        return summary

    def _find_duplicates(self, stream: Stream, trained: np.ndarray, scored: np.ndarray) -> None:
        hashes = np.concatenate([stream.train.hashes[trained], stream.scored.hashes[scored]])
        labels = np.concatenate([stream.train_labels[trained], stream.scored_labels[scored]])
        _, image, copies = np.unique(hashes, return_inverse=True, return_counts=True)
        groups = defaultdict(list)
        for index in np.flatnonzero(copies[image] > 1).tolist():
            groups[image[index]].append(index)

        def name_of(index: int) -> str:
            if index < len(trained):
                return image_name(stream.train, trained[index])
            return image_name(stream.scored, scored[index - len(trained)])

        for group in groups.values():
            if group[0] < len(trained) <= group[-1]:
                self.trained_and_scored.append(list(map(name_of, group)))
            if len(set(labels[group])) > 1:
                self.in_several_classes.append(list(map(name_of, group)))

    def warnings(self) -> Iterator[str]:
        yield from self.notes
        yield from left_out_notes(self.left_out, IN_FULL)
        for groups, problem in (
            (self.trained_and_scored, "both trained on and scored, which inflates the score"),
            (self.in_several_classes, "in more than one class, so a label is wrong"),
        ):
            if groups:
                lines = [f"Duplicates: {len(groups):,} of the images {'is' if len(groups) == 1 else 'are'} {problem}."]
                lines += [listed(group, 4) for group in sorted(groups)[:NAMES_SHOWN]]
                yield "\n  ".join(lines + ([IN_FULL] if len(groups) > NAMES_SHOWN else []))

    def as_json(self) -> dict[str, object]:
        return {
            "splits": self.splits,
            "classes": [each._asdict() for each in self.classes],
            "left_out": [each._asdict() for each in self.left_out],
            "trained_and_scored": self.trained_and_scored,
            "in_several_classes": self.in_several_classes,
        }


def image_name(split: Split, row: int) -> str:
    assert split.listing
    return split.listing.name_of(int(split.ids[row]))


def left_out_notes(left_out: list[LeftOut], in_full: str = "") -> Iterator[str]:
    """One for each reason. `in_full` says where to find the rest of a long list."""
    by_reason = defaultdict(list)
    for path, reason in sorted(left_out):
        by_reason[reason].append(path)
    for reason, paths in by_reason.items():
        more = f" {in_full}" if in_full and len(paths) > NAMES_SHOWN else ""
        yield f"Left out ({reason}): {listed(paths, NAMES_SHOWN)}.{more}"


def _notes_on_classes(stream: Stream) -> Iterator[str]:
    if unused := sorted(set(stream.train.class_names) - set(stream.class_names)):
        yield f"Left out (not among the classes of the scenario settings): {listed(unused, NAMES_SHOWN)}."
    for group in alike_groups(stream.class_names):
        yield f"{' and '.join(map(repr, group))} are learnt as different classes. If they are one, merge their folders."
