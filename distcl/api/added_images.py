"""Reads the folder of an extension: which of its images are new to the run, and which of its classes."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from distcl.api.finished_run import FinishedRun
from distcl.config.settings import AnySettings
from distcl.data.class_names import alike_groups, composed, lookalikes
from distcl.data.extension import extended_stream, only_new
from distcl.data.listing import LeftOut
from distcl.data.sources import load_split
from distcl.data.split import Split
from distcl.data.stream import Stream, build_stream, classes_of
from distcl.data.summary import NAMES_SHOWN, DataSummary, image_name
from distcl.errors import InputError, listed, suggestion
from distcl.store.kept_images import KeptImages

_ONE_CLASS_OR_TWO = (
    "If they are one class, give the folder exactly that name. If it is another class, say so with --new-class NAME."
)


class AddedImages(NamedTuple):
    stream: Stream
    """The run's old tasks, and then the new one."""
    summary: DataSummary


def read_added(
    parent: FinishedRun, kept: KeptImages, settings: AnySettings, new_classes: Collection[str]
) -> AddedImages:
    """`new_classes` are the names that the user has confirmed as new, although they look like known ones."""
    known = {composed(name): label for label, name in enumerate(parent.result.classes)}
    whole = load_split(settings, "train"), load_split(settings, "test", may_be_empty=True)
    confirmed, seen = set(map(composed, new_classes)), set(_seen_images(parent, kept))
    class_of = dict(seen)
    _check_names(whole[0].class_names, parent, confirmed)
    _check_not_renamed(whole[0], class_of, parent, confirmed | known.keys())
    is_new = [np.array([each not in seen for each in _images(split, known)], bool) for split in whole]
    assert whole[0].listing
    train, test = only_new(*whole, (is_new[0], is_new[1]), may_move="test" not in whole[0].listing.inventory.splits)
    if len(train.labels) == 0:
        raise InputError(f"{settings.dataset} has no training image that is new to {parent.folder}.")
    new = build_stream(settings.scenario, train, test, must_score=False)
    unused = iter(range(len(parent.result.classes), len(parent.result.classes) + len(new.order)))
    classes = [known[name] if name in known else next(unused) for name in map(composed, new.class_names)]
    summary = DataSummary.of(new, settings.dataset)
    for split, marks in zip(whole, is_new, strict=True):
        is_used = marks & np.isin(split.class_names, new.class_names)[split.labels]
        for row in np.flatnonzero(~is_used).tolist():
            reason = "its class has no new training image" if marks[row] else "the run has used it already"
            summary.left_out.append(LeftOut(image_name(split, row), reason))
    summary.notes += _notes(parent, class_of, new, known)
    return AddedImages(extended_stream(parent.kept_stream(kept), new, classes, int(kept.next_id[0])), summary)


def _seen_images(parent: FinishedRun, kept: KeptImages) -> Iterator[tuple[int, int]]:
    """The hash and the class of each image that the run has used."""
    classes = classes_of(parent.result.output_classes, kept.seen_labels)
    return zip(kept.seen_hashes.tolist(), classes.tolist(), strict=True)


def _images(split: Split, known: dict[str, int]) -> Iterator[tuple[int, int | None]]:
    """Each row's hash, and its class in the run."""
    classes = [known.get(composed(name)) for name in split.class_names]
    return zip(split.hashes.tolist(), (classes[label] for label in split.labels), strict=True)


def _check_names(names: list[str], parent: FinishedRun, confirmed: set[str]) -> None:
    names, known = list(map(composed, names)), list(map(composed, parent.result.classes))
    for name in sorted(confirmed):
        if name in known:
            raise InputError(f"--new-class {name}: {parent.folder} already knows that class.")
        if name not in names:
            raise InputError(f"--new-class {name} is not among the folder's classes. {suggestion(name, names)[:200]}")
    doubtful = [name for name in names if name not in confirmed and name not in known]
    pairs = [f"{name!r} looks like the run's class {like!r}" for name, like in lookalikes(doubtful, known).items()]
    pairs += [f"{group[1]!r} looks like {group[0]!r} beside it" for group in alike_groups(doubtful)]
    if pairs:
        raise InputError(f"{listed(pairs, NAMES_SHOWN)}. {_ONE_CLASS_OR_TWO}")


def _check_not_renamed(split: Split, class_of: dict[int, int], parent: FinishedRun, settled: set[str]) -> None:
    """A new name on a known class's own images is most likely a folder or a class that has been renamed."""
    for label, name in enumerate(split.class_names):
        hashes = split.hashes[split.labels == label].tolist()
        earlier = Counter(class_of[each] for each in hashes if each in class_of)
        if composed(name) not in settled and earlier.total() > len(hashes) / 2:
            old_name = parent.result.classes[earlier.most_common(1)[0][0]]
            raise InputError(f"Most images of {name!r} are those of the run's class {old_name!r}. {_ONE_CLASS_OR_TWO}")


def _notes(parent: FinishedRun, class_of: dict[int, int], new: Stream, known: dict[str, int]) -> Iterator[str]:
    if again := [name for name in new.class_names if composed(name) in known]:
        yield f"The run already knows {listed(again, NAMES_SHOWN)}, and adds these images to what it has learnt."
        if not set(map(known.get, map(composed, again))) <= set(class_of.values()):
            yield (
                "An earlier distcl began this run, and did not record its images. "
                "Make sure that the folder repeats none of them, or the scores will be too high."
            )
    if unscored := sorted(set(new.class_names) - {new.train.class_names[label] for label in new.scored.labels}):
        yield f"No new image of {listed(unscored, NAMES_SHOWN)} is held out to score it on."
    moved = [
        f"{image_name(split, row)} (as {parent.result.classes[class_of[each]]})"
        for split in (new.train, new.scored)
        for row, each in enumerate(split.hashes.tolist())
        if each in class_of
    ]
    if moved:
        yield f"Duplicates: the run has had these images in another class before: {listed(moved, NAMES_SHOWN)}."
