"""A search space: each key with the values that it may take."""

import itertools
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalChoiceType,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from distcl.config.keys import Json, Values
from distcl.errors import InputError
from distcl.search.options import MAX_TRIALS

Point = Values
"""A value for each searched setting that can act there, and for the settings that follow from those."""
HOLD_KEPT_BYTES = "hold_kept_bytes"
MEMORY_LIMITS = frozenset({"memory.size", "memory.per_class"})
MOST_STORED_CHOICES = 32
"""Optuna and its dashboard see a setting with more listed values as the range that they span."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool

    def contains(self, value: Json) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def share_of(self, values: np.ndarray) -> np.ndarray:
        """How far each is along the range, from 0 to 1."""
        values = values.clip(self.low, self.high)
        if self.log:
            return np.log(values / self.low) / math.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def at_share(self, share: float) -> float:
        """To a thousandth of the range or of the value, so that it is easy to read."""
        share, span = min(1, max(0, share)), self.high - self.low
        value = self.low * (self.high / self.low) ** share if self.log else self.low + share * span
        if isinstance(self.low, int):
            return round(value)
        digits = 2 - math.floor(math.log10(min(span, value) if self.log else span))
        return min(self.high, max(self.low, round(value, digits)))


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, list[Json] | Range]
    origin: str
    seeds: tuple[int, ...] = ()
    """Repeats of every point. `dimensions` has only the first, so that no seed competes with another."""
    holds_kept_bytes: bool = False
    """Whether no point may keep more bytes than the starting settings do."""
    fixed: frozenset[str] = frozenset()
    """The settings that the command gives with --set, which no point may change."""
    from_wide: frozenset[str] = frozenset()
    """The dimensions that `wide: true` added."""

    def grid(self) -> list[Point]:
        for key, values in self.dimensions.items():
            if isinstance(values, Range):
                raise InputError(f"{self.origin}: {key} is a range, which needs --budget, or --sampler tpe or random.")
        if self.size > MAX_TRIALS:
            raise InputError(
                f"{self.origin} is a grid of {self.size:,} points, and the limit is {MAX_TRIALS:,}. "
                "Say how much to spend with --budget or --trials, or use --sampler tpe."
            )
        lists = [values for values in self.dimensions.values() if isinstance(values, list)]
        return [dict(zip(self.dimensions, values, strict=True)) for values in itertools.product(*lists)]

    @property
    def size(self) -> float:
        return math.prod(len(each) if isinstance(each, list) else math.inf for each in self.dimensions.values())

    @cached_property
    def varied(self) -> list[str]:
        return [key for key, values in self.dimensions.items() if isinstance(values, Range) or len(values) > 1]

    def as_values(self) -> Values:
        """In the form that a space's file has."""
        values: Values = {k: asdict(each) if isinstance(each, Range) else each for k, each in self.dimensions.items()}
        values |= {"seed": list(self.seeds)} if self.seeds else {}
        return values | ({HOLD_KEPT_BYTES: True} if self.holds_kept_bytes else {})

    def without(self, keys: Collection[str]) -> "Space":
        if not (dimensions := {key: values for key, values in self.dimensions.items() if key not in keys}):
            raise InputError(f"The search space {self.origin} leaves nothing to search that can act.")
        return replace(self, dimensions=dimensions)

    def corners(self, most_changes: int) -> Iterator[Point]:
        """The first point, and those that differ from it in a few settings."""
        ends = {key: _few_values(values) for key, values in self.dimensions.items()}
        first: Point = {key: values[0] for key, values in ends.items()}
        for count in range(most_changes + 1):
            for keys in itertools.combinations(ends, count):
                for values in itertools.product(*(ends[key][1:] for key in keys)):
                    yield first | dict(zip(keys, values, strict=True))

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: _distribution(values) for key, values in self.dimensions.items()}

    def stored_distributions(self, point: Point) -> dict[str, BaseDistribution]:
        """Optuna's journal repeats these for each trial, so a long list is stored as its span or as the one value."""
        long_lists = self._spans.items()
        every = self.distributions | {key: span or _distribution([point.get(key)]) for key, span in long_lists}
        return {key: every[key] for key in self.encode(point)}

    @cached_property
    def _spans(self) -> dict[str, BaseDistribution | None]:
        lists = ((key, values) for key, values in self.dimensions.items() if isinstance(values, list))
        return {key: _span(values) for key, values in lists if len(values) > MOST_STORED_CHOICES}

    def encode(self, point: Point) -> Point:
        """Its values that lie in the space. Optuna's choices cannot be lists, so those are given as JSON."""
        return {key: _primitive(point[key]) for key in self.dimensions if key in point and self.allows(key, point[key])}

    def decode(self, params: Point) -> Point:
        point = dict(params)
        for key, values in self.dimensions.items():
            if isinstance(values, list):
                point[key] = next(value for value in values if _primitive(value) == params[key])
        return point

    def allows(self, key: str, value: Json) -> bool:
        values = self.dimensions[key]
        return value in values if isinstance(values, list) else values.contains(value or 0)


def are_numbers(values: list[Json]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _few_values(values: list[Json] | Range) -> list[Json]:
    """A number switches another setting off only at an end of its range, and none has more than five named choices."""
    if isinstance(values, Range):
        return [values.low, values.high]
    if (numbers := [value for value in values if isinstance(value, int | float)]) == values:
        return list(dict.fromkeys([numbers[0], min(numbers), max(numbers)]))
    return values[:4] + values[4:][-1:]


def _primitive(value: Json) -> CategoricalChoiceType:
    return value if isinstance(value, bool | int | float | str | None) else json.dumps(value)


def _distribution(values: list[Json] | Range) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution([_primitive(value) for value in values])
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _span(values: list[Json]) -> BaseDistribution | None:
    numbers = [value for value in values if isinstance(value, int | float)]
    return _distribution(Range(min(numbers), max(numbers), log=False)) if numbers == values else None
