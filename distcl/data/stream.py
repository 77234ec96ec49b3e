"""The sequence of tasks: which classes and images each has, and what it is scored on."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distcl.config.settings import ScenarioSettings
from distcl.data.class_names import composed
from distcl.data.listing import places_of_groups, share_of
from distcl.data.split import Split
from distcl.errors import InputError, listed, suggestion
from distcl.hashing import array_digest, digest, generator

FOLDS_OF_OWN_VALIDATION = 5
"""As many as a verdict has seeds by default."""
_COPIES_COUNT_ONCE = " Copies of a photo count once. If they are different photos, add --set scenario.group_by=pixels."

OutputClasses = list[int | None]
"""The class of each of a network's outputs, or None if it was removed. Classes are numbered as they first occur."""


def classes_of(output_classes: OutputClasses, outputs: np.ndarray) -> np.ndarray:
    """-1 for a removed class."""
    return np.array([-1 if each is None else each for each in output_classes])[outputs]


@dataclass(frozen=True, eq=False)
class TaskData:
    classes: range
    """The task's classes, numbered in the order learnt."""
    train_rows: np.ndarray
    scored_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Stream:
    train: Split
    scored: Split
    """The test split. In a search, and with `scenario.test_share`, it is the training split again."""
    order: list[int]
    tasks: list[TaskData]
    output_classes: OutputClasses
    """A task's `classes` count the network's outputs. Each is a class, until one is learnt again, merged or removed."""

    @property
    def class_names(self) -> list[str]:
        names = {
            each: self.train.class_names[label] for each, label in zip(self.output_classes, self.order, strict=True)
        }
        return [name for each, name in names.items() if each is not None]

    def classes_of(self, outputs: np.ndarray) -> np.ndarray:
        return classes_of(self.output_classes, outputs)

    def train_rows(self, tasks: int | None = None) -> np.ndarray:
        """Of the first `tasks` tasks, or of all."""
        return np.concatenate([task.train_rows for task in self.tasks[:tasks]])

    def scored_rows(self, tasks: int | None = None) -> np.ndarray:
        return np.concatenate([task.scored_rows for task in self.tasks[:tasks]])

    @property
    def scored_counts(self) -> list[int]:
        return [len(task.scored_rows) for task in self.tasks]

    @cached_property
    def scored_group_counts(self) -> list[int]:
        """The frames of one clip are right or wrong together, so an interval counts them as one."""
        return [len(np.unique(self.scored.groups[task.scored_rows])) for task in self.tasks]

    @cached_property
    def train_labels(self) -> np.ndarray:
        """Each training row's class, numbered in the order learnt."""
        return self._renumber(self.train.labels)

    @cached_property
    def scored_labels(self) -> np.ndarray:
        return self._renumber(self.scored.labels)

    @cached_property
    def task_digests(self) -> list[str]:
        """A hash of each task's classes and images."""
        return [
            digest(
                self.train.digest,
                self.scored.digest,
                self.order[task.classes.start : task.classes.stop],
                array_digest(task.train_rows, task.scored_rows),
            )
            for task in self.tasks
        ]

    def _renumber(self, labels: np.ndarray) -> np.ndarray:
        position = np.full(len(self.train.class_names), -1)
        position[self.order] = np.arange(len(self.order))
        return position[labels]


def build_stream(scenario: ScenarioSettings, train: Split, test: Split | None, must_score: bool = True) -> Stream:
    """Without a test split, each task is scored on training images that it then never trains on."""
    order = class_order(scenario, train.class_names)
    trained, scored = zip(*(_class_rows(scenario, train, test, label) for label in order), strict=True)
    if test is None or scenario.test_share:
        # Classes are divided one by one, and a photo may have been given several labels.
        is_trained_on = np.isin(train.photos, train.photos[np.concatenate(trained)])
        trained = tuple(np.append(own, held[is_trained_on[held]]) for own, held in zip(trained, scored, strict=True))
        scored = tuple(held[~is_trained_on[held]] for held in scored)
    tasks: list[TaskData] = []
    for size in task_sizes(scenario, len(order)):
        start = tasks[-1].classes.stop if tasks else 0
        train_rows, scored_rows = (np.sort(np.concatenate(rows[start : start + size])) for rows in (trained, scored))
        if must_score and len(scored_rows) == 0:
            names = ", ".join(train.class_names[label] for label in order[start : start + size])
            hint = _COPIES_COUNT_ONCE if train.listing and train.listing.inventory.copies else ""
            raise InputError(f"Task {len(tasks) + 1} ({names}) has too few images to score it on any.{hint}")
        tasks.append(TaskData(range(start, start + size), train_rows, scored_rows))
    return Stream(train, test or train, order, tasks, list(range(len(order))))


def _class_rows(
    scenario: ScenarioSettings, train: Split, test: Split | None, label: int
) -> tuple[np.ndarray, np.ndarray]:
    """A class's rows to train on, and its rows to score on. Groups of images are held out whole."""
    rows = generator(scenario.split_seed, "split", label).permutation(np.flatnonzero(train.labels == label))
    if len(rows) == 0:
        raise InputError(f"The class {train.class_names[label]} has no training images.")
    if scenario.test_share:  # set aside first, so that no search holds these out or trains on them
        places, groups = places_of_groups(train.groups[rows])
        is_test = places >= groups - share_of(groups, scenario.test_share)
        rows, tested = rows[~is_test], rows[is_test]
        if test is not None:
            return rows[: scenario.images_per_class], tested
    if test is not None:
        return rows[: scenario.images_per_class], np.flatnonzero(test.labels == label)
    reserved, rows = rows[train.reserved[rows]], rows[~train.reserved[rows]][: scenario.images_per_class]
    if train.reserved.any():
        places, groups = places_of_groups(train.groups[reserved])
        unseen = int(groups * scenario.verdict_share)
        fold_size = math.ceil(unseen / FOLDS_OF_OWN_VALIDATION)
        return rows, reserved[np.isin(places, _fold(scenario.fold, groups, groups - unseen, fold_size))]
    places, groups = places_of_groups(train.groups[rows])
    size = share_of(groups, scenario.validation)
    is_held_out = np.isin(places, _fold(scenario.fold, groups, size, size))
    return rows[~is_held_out], rows[is_held_out]


def _fold(fold: int, groups: int, first_size: int, later_size: int) -> np.ndarray:
    """The groups that a fold holds out. Fold 0 takes the first ones, and later folds cycle through the rest."""
    rest = np.arange(first_size, groups)
    if fold == 0 or len(rest) == 0:
        return np.arange(first_size)
    return np.roll(rest, -(fold - 1) * later_size % len(rest))[:later_size]


def task_sizes(scenario: ScenarioSettings, classes: int) -> list[int]:
    """Classes in each task. Where they do not divide evenly, the earlier tasks have one more."""
    first = [scenario.first_task] if scenario.first_task else []
    rest = classes - sum(first)
    if scenario.tasks is None:
        others = min(10 - len(first), max(rest // 2, min(rest, 1)))
    else:
        others = scenario.tasks - len(first)
    if rest < max(others, 0) or (rest > 0 and others == 0):
        with_first = f" with scenario.first_task {scenario.first_task}" if first else ""
        tasks = f"scenario.tasks = {scenario.tasks} tasks" if scenario.tasks else "tasks"
        raise InputError(f"{classes} classes cannot be divided into {tasks}{with_first}.")
    return first + [rest // others + (index < rest % others) for index in range(others)]


def class_order(scenario: ScenarioSettings, names: list[str]) -> list[int]:
    """Labels: positions in `names`."""
    if scenario.order == "labels":
        order = list(range(len(names)))
    elif scenario.order == "shuffled":
        order = np.random.RandomState(scenario.order_seed).permutation(len(names)).tolist()
    else:
        entries = [composed(str(entry)) for entry in scenario.order]
        order = _listed_labels(entries, scenario.order_by, names)
        counts = Counter(order)
        if repeated := [entry for entry, label in zip(entries, order, strict=True) if counts[label] > 1]:
            raise InputError(f"scenario.order has {repeated[0]} twice.")
    if (scenario.classes or 1) > len(order):
        holder = "scenario.order lists" if isinstance(scenario.order, list) else "the data has"
        raise InputError(f"scenario.classes is {scenario.classes or 1}, but {holder} only {len(order)}.")
    return order[: scenario.classes]


def _listed_labels(entries: list[str], order_by: str, names: list[str]) -> list[int]:
    label_of = {composed(name): label for label, name in enumerate(names)}
    not_names = [entry for entry in entries if entry not in label_of]
    not_labels = [entry for entry in entries if not (entry.isdecimal() and float(entry) < len(names))]
    are_numbers = all(entry.lstrip("-").isdecimal() for entry in entries)
    as_names = None if not_names or (are_numbers and order_by == "label") else [label_of[entry] for entry in entries]
    as_labels = None if not_labels or order_by == "name" else list(map(int, entries))
    if as_names and as_labels and as_names != as_labels:
        raise InputError(
            f"scenario.order can be read in two ways. For the classes named {listed(entries)}, add "
            "--set scenario.order_by=name. For the classes with those labels, which are named "
            f"{listed(names[label] for label in as_labels)}, add --set scenario.order_by=label."
        )
    if (order := as_labels if as_names is None else as_names) is not None:
        return order
    if are_numbers and order_by != "name":
        raise InputError(f"scenario.order has {not_labels[0]}, but the labels run from 0 to {len(names) - 1}.")
    hint = suggestion(not_names[0], names)[:200]
    raise InputError(f"scenario.order has {not_names[0]}, which is the name of no class. {hint}")
