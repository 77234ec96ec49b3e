"""The streams of runs that are made from a finished one, whose old tasks have only the images that it kept."""

from dataclasses import replace

import numpy as np

from distcl.data.split import DecodedImages, JoinedImages, Split
from distcl.data.stream import OutputClasses, Stream, TaskData
from distcl.hashing import array_digest, digest


def kept_split(pixels: np.ndarray, labels: np.ndarray, ids: np.ndarray, output_names: list[str]) -> Split:
    images, count = DecodedImages(pixels, np.arange(len(pixels))), len(labels)
    reserved, hashes = np.zeros(count, bool), np.zeros(count, np.uint64)
    return Split(images, labels, ids, reserved, output_names, array_digest(pixels, labels), hashes)


def kept_stream(train: Split, scored: Split, task_sizes: list[int], output_classes: OutputClasses) -> Stream:
    tasks, start = [], 0
    for size in task_sizes:
        classes, start = range(start, start + size), start + size
        tasks.append(TaskData(classes, *(np.flatnonzero(np.isin(split.labels, classes)) for split in (train, scored))))
    return Stream(train, scored, list(range(start)), tasks, output_classes)


def extended_stream(old: Stream, new: Stream, new_classes: list[int], first_id: int) -> Stream:
    """`new` is the added images on their own, as one task. `new_classes` has the class of each of its outputs."""
    train, scored = _joined(old.train, new.train, first_id), _joined(old.scored, new.scored, 0)
    (added,), start = new.tasks, len(old.order)
    rows = added.train_rows + len(old.train.labels), added.scored_rows + len(old.scored.labels)
    tasks = [*old.tasks, TaskData(range(start, start + len(new.order)), *rows)]
    order = [*old.order, *(start + label for label in new.order)]
    return Stream(train, scored, order, tasks, [*old.output_classes, *new_classes])


def _joined(kept: Split, new: Split, first_id: int) -> Split:
    """The kept images take the first rows, in their order."""
    return Split(
        JoinedImages(*((each.images, np.arange(len(each.labels))) for each in (kept, new))),
        np.concatenate([kept.labels, new.labels + len(kept.class_names)]),
        np.concatenate([kept.ids, new.ids + first_id]),
        np.zeros(len(kept.labels) + len(new.labels), bool),
        kept.class_names + new.class_names,
        digest(kept.digest, new.digest),
        np.concatenate([kept.hashes, new.hashes]),
    )


def only_new(train: Split, test: Split, is_new: tuple[np.ndarray, np.ndarray], may_move: bool) -> tuple[Split, Split]:
    """The two splits with only the marked rows, and without the classes that this leaves nothing to train on.

    With `may_move`, such a class trains on its new test images instead.
    """
    if all(each.all() for each in is_new):
        return train, test
    assert train.listing and test.listing
    train_listing, test_listing, count = train.listing, test.listing, len(train.labels)
    labels = np.concatenate([train.labels, test.labels])
    ids, hashes = np.concatenate([train.ids, test.ids + count]), np.concatenate([train.hashes, test.hashes])
    images = JoinedImages(*((each.images, np.arange(len(each.labels))) for each in (train, test)))
    new, trains = np.concatenate(is_new), np.arange(len(labels)) < count
    trains |= may_move & ~np.isin(labels, labels[new & trains])
    classes = np.unique(labels[new & trains])

    def name_of(index: int) -> str:
        return train_listing.name_of(index) if index < count else test_listing.name_of(index - count)

    def part(split: Split, chosen: np.ndarray) -> Split:
        assert split.listing
        rows = np.flatnonzero(new & chosen & np.isin(labels, classes))
        return Split(
            JoinedImages((images, rows)),
            np.searchsorted(classes, labels[rows]),
            ids[rows],
            np.zeros(len(rows), bool),
            [train.class_names[label] for label in classes],
            digest(train.digest, test.digest, array_digest(rows)),
            hashes[rows],
            replace(split.listing, paths=None, row_names=name_of),
        )

    return part(train, trains), part(test, ~trains)
