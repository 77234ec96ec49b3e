"""Draws from a large space that trust the starting settings: in most settings, most points keep the starting value."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from distcl.config.keys import Json, Values
from distcl.hashing import generator
from distcl.search.space import Point, Space

CHANGED_SHARES = (0.1, 0.6)
"""Each point draws from this range how likely each of its settings is to change."""
STEPS_TO_HALVE = 2
"""A number so many places further from the starting one is drawn half as often."""
USUAL_WITH: dict[Json, Values] = {
    "sgd": {"train.lr": 0.05, "train.momentum": 0.9, "train.weight_decay": 0.0005},
    "adamw": {"train.lr": 0.002, "train.weight_decay": 0.05},
    "muon": {"train.lr": 0.02, "train.momentum": 0.9, "train.weight_decay": 0.05},
}
"""One optimiser's rate ruins another, so a point that changes the optimiser starts from these instead."""


def draws_near_start(space: Space, start: Values, seed: int) -> Iterator[Point] | None:
    """The start, and then no end of others. None unless the space is of lists that hold the start."""
    lists = {key: values for key, values in space.dimensions.items() if isinstance(values, list)}
    if len(lists) < len(space.dimensions) or not all(start[key] in values for key, values in lists.items()):
        return None
    first = {key: start[key] for key in lists}
    return itertools.chain([first], (_draw(lists, first, generator(seed, "near", n)) for n in itertools.count()))


def _draw(lists: Mapping[str, list[Json]], start: Point, rng: np.random.Generator) -> Point:
    share, point = rng.uniform(*CHANGED_SHARES), dict(start)
    for key in sorted(lists, key=lambda key: (key != "train.optimizer", key)):
        if len(lists[key]) > 1 and rng.random() < share:
            point[key] = _another(lists[key], point[key], rng)
            usual = USUAL_WITH[point[key]] if key == "train.optimizer" else {}
            point |= {other: _nearest(lists[other], value) for other, value in usual.items() if other in lists}
    return point


def _another(values: list[Json], current: Json, rng: np.random.Generator) -> Json:
    is_numeric = all(isinstance(value, int | float) for value in values)
    places = np.argsort(np.argsort(np.array(values))) if is_numeric else np.zeros(len(values))
    weights = 0.5 ** (np.abs(places - places[values.index(current)]) / STEPS_TO_HALVE)
    weights[values.index(current)] = 0
    return values[rng.choice(len(values), p=weights / weights.sum())]


def _nearest(values: list[Json], wanted: Json) -> Json:
    def distance(value: Json) -> float:
        return abs(value - wanted) if isinstance(value, int | float) and isinstance(wanted, float) else np.inf

    return min(values, key=distance)
