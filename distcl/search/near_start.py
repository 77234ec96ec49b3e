"""Draws points of a large space near a given one: in most settings, most of them keep its value."""

import itertools
from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import cast

import numpy as np

from distcl.config.keys import Json, Values
from distcl.hashing import generator
from distcl.search.space import Point, Range, Space, are_numbers

CHANGED_SHARES = (0.1, 0.6)
"""Each point near the start draws from this range how likely each of its settings is to change."""
MEAN_CHANGES = 3
"""How many settings `next_to` changes on average. It is above 1 because some changes gain only together."""
STEPS_TO_HALVE = 2
"""A number so many places further from the present one is drawn half as often."""
RANGE_STEP = 0.25
"""The standard deviation of a move within a range, as a share of the range."""
USUAL_WITH: dict[Json, Values] = {
    "sgd": {"train.lr": 0.05, "train.momentum": 0.9, "train.weight_decay": 0.0005},
    "adamw": {"train.lr": 0.002, "train.weight_decay": 0.05},
    "muon": {"train.lr": 0.02, "train.momentum": 0.9, "train.weight_decay": 0.05},
}
"""One optimiser's rate ruins another, so a point that changes the optimiser starts from these instead."""


def draws_near_start(space: Space, start: Values, seed: int) -> Iterator[Point]:
    """The start, and then no end of others."""
    first = within(space, start)
    return itertools.chain([first], (far_from(first, space, generator(seed, "near", n)) for n in itertools.count()))


def within(space: Space, values: Values) -> Point:
    """The nearest point of the space."""
    return {key: _nearest(choices, values[key]) for key, choices in space.dimensions.items()}


def far_from(point: Point, space: Space, rng: np.random.Generator) -> Point:
    share, point = rng.uniform(*CHANGED_SHARES), dict(point)
    for key in _in_order(space.varied):
        if rng.random() < share:
            _change(point, key, space, rng)
    return point


def next_to(point: Point, keys: list[str], space: Space, rng: np.random.Generator) -> Point:
    """It differs in a few of `keys`."""
    point = dict(point)
    for key in _in_order(rng.permutation(sorted(keys))[: rng.geometric(1 / MEAN_CHANGES)].tolist()):
        _change(point, key, space, rng)
    return point


def _in_order(keys: Collection[str]) -> list[str]:
    return sorted(keys, key=lambda key: (key != "train.optimizer", key))


def _change(point: Point, key: str, space: Space, rng: np.random.Generator) -> None:
    point[key] = _another(space.dimensions[key], point[key], rng)
    usual = USUAL_WITH[point[key]] if key == "train.optimizer" else {}
    point |= {k: _nearest(space.dimensions[k], value) for k, value in usual.items() if k in space.dimensions}


def _another(choices: list[Json] | Range, current: Json, rng: np.random.Generator) -> Json:
    if isinstance(choices, Range):
        return choices.at_share(rng.normal(float(choices.share_of(np.array(current))), RANGE_STEP))
    numbers = tuple(choices) if are_numbers(choices) else (0,) * len(choices)
    return choices[bisect_right(_cumulative_chances(numbers, choices.index(current)), rng.random())]


@lru_cache(1024)  # a large round draws a hundred thousand times, while its workers wait
def _cumulative_chances(numbers: tuple[float, ...], current: int) -> list[float]:
    """For moving from the choice at index `current` to each other one. Equal numbers are equally likely."""
    places = np.searchsorted(sorted(numbers), numbers)
    steps_to_halve = STEPS_TO_HALVE * max(1, len(numbers) / 16)  # or a long list would never be crossed
    weights = 0.5 ** (np.abs(places - places[current]) / steps_to_halve)
    weights[current] = 0
    return (weights.cumsum() / weights.cumsum()[-1]).tolist()


def _nearest(choices: list[Json] | Range, wanted: Json) -> Json:
    number = wanted if isinstance(wanted, int | float) else 0
    if isinstance(choices, Range):
        return min(max(number, choices.low), choices.high)
    if wanted in choices:
        return wanted
    return min(cast(list[float], choices), key=lambda each: abs(each - number)) if are_numbers(choices) else choices[0]
