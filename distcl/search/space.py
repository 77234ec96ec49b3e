"""A search space: each key with the values that it may take."""

import itertools
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from optuna.distributions import (
    BaseDistribution,
    CategoricalChoiceType,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import TypeAdapter, ValidationError

from distcl.config.keys import NON_RESULT_KEYS, Json, Values
from distcl.config.shipped import find_file, shipped_files
from distcl.config.table_file import MAX_SEEDS
from distcl.config.validation import validate_key
from distcl.config.yaml_file import Entry, Layer, read_layer
from distcl.errors import InputError, suggestion
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.plugins.registry import BUILT_IN
from distcl.search.options import MAX_TRIALS

Point = Values
"""One value for each searched setting."""
NOT_SEARCHABLE = (
    *("dataset", "data", "layout", "preset", "method.name"),
    *("model.backbone", "model.weights", "model.weights_sha256"),
)
MOST_STORED_CHOICES = 32
MOST_SETTINGS_IN_A_CONDITION = 2
"""As train.nesterov acts only with one optimiser, and with momentum."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool

    def contains(self, value: Json) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, list[Json] | Range]
    origin: str
    seeds: tuple[int, ...] = ()
    """Repeats of every point. `dimensions` has only the first, so that no seed competes with another."""

    def grid(self) -> list[Point]:
        for key, values in self.dimensions.items():
            if isinstance(values, Range):
                raise InputError(f"{self.origin}: {key} is a range, which needs --sampler tpe or random.")
        if self.size > MAX_TRIALS:
            raise InputError(
                f"{self.origin} is a grid of {self.size:,} points, and the limit is {MAX_TRIALS:,}. "
                "Sample it with --sampler tpe --trials N."
            )
        lists = [values for values in self.dimensions.values() if isinstance(values, list)]
        return [dict(zip(self.dimensions, values, strict=True)) for values in itertools.product(*lists)]

    @property
    def size(self) -> float:
        return math.prod(len(each) if isinstance(each, list) else math.inf for each in self.dimensions.values())

    def as_values(self) -> Values:
        """In the form that a space's file has."""
        values: Values = {k: asdict(each) if isinstance(each, Range) else each for k, each in self.dimensions.items()}
        return values | ({"seed": list(self.seeds)} if self.seeds else {})

    def without(self, keys: Collection[str]) -> "Space":
        if not (dimensions := {key: values for key, values in self.dimensions.items() if key not in keys}):
            raise InputError(f"The search space {self.origin} leaves nothing to search that can act.")
        return replace(self, dimensions=dimensions)

    def corners(self) -> Iterator[Point]:
        """Enough points to tell whether a setting acts at any: the first, and those that differ from it a little."""
        ends = {key: _few_values(values) for key, values in self.dimensions.items()}
        first: Point = {key: values[0] for key, values in ends.items()}
        for count in range(MOST_SETTINGS_IN_A_CONDITION + 1):
            for keys in itertools.combinations(ends, count):
                for values in itertools.product(*(ends[key][1:] for key in keys)):
                    yield first | dict(zip(keys, values, strict=True))

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: _distribution(values) for key, values in self.dimensions.items()}

    def stored_distributions(self, point: Point) -> dict[str, BaseDistribution]:
        """Optuna's journal repeats these for each trial, so a long list is stored as its span or as the one value."""
        long_lists = self._spans.items()
        return self.distributions | {key: span or _distribution([point[key]]) for key, span in long_lists}

    @cached_property
    def _spans(self) -> dict[str, BaseDistribution | None]:
        lists = ((key, values) for key, values in self.dimensions.items() if isinstance(values, list))
        return {key: _span(values) for key, values in lists if len(values) > MOST_STORED_CHOICES}

    def encode(self, point: Point) -> Point:
        """Optuna's choices cannot be lists, so those are given as JSON."""
        return {key: _primitive(point[key]) for key in self.dimensions}

    def decode(self, params: Point) -> Point:
        point = dict(params)
        for key, values in self.dimensions.items():
            if isinstance(values, list):
                point[key] = next(value for value in values if _primitive(value) == params[key])
        return point

    def contains(self, point: Point) -> bool:
        return all(
            point[key] in values if isinstance(values, list) else values.contains(point[key] or 0)
            for key, values in self.dimensions.items()
        )


def _few_values(values: list[Json] | Range) -> list[Json]:
    """No setting has more than five named choices."""
    return [values.low, values.high] if isinstance(values, Range) else values[:4] + values[4:][-1:]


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


def shipped_spaces() -> dict[str, Path]:
    return shipped_files("search_spaces")


def default_space_name(config: ResolvedConfig) -> str:
    method, preset = config.settings.method.name, config.settings.preset
    if method not in BUILT_IN:
        raise InputError(f"{method} has no default search space. Give one with --space FILE.")
    if method == "lvt" and preset in ("small", "medium") and not config.has_additions:
        return "lvt-original"
    scale = "small" if preset == "medium" else preset  # they share an optimiser
    return next(name for name in (f"{method}-{scale}", method) if name in shipped_spaces())


def find_space(name: str | Path) -> Path:
    """A file, or a shipped space by its name."""
    path = find_file(name, "search_spaces")
    if not path.exists():
        hint = suggestion(path.stem, shipped_spaces())
        raise InputError(f"The search space {name} is neither a file nor a shipped one. {hint}")
    return path


def load_space(name: str | Path | None, config: ResolvedConfig, overrides: Layer) -> Space:
    """A key that the user set is taken out of the default space, and contradicts any other."""
    origin = default_space_name(config) if name is None else str(name)
    layer = read_layer(shipped_spaces()[origin] if name is None else find_space(name))
    if name is None:
        layer = {key: entry for key, entry in layer.items() if key not in overrides}
    return parse_space(layer, origin, config, overrides)


def parse_space(layer: Layer, origin: str, config: ResolvedConfig, overrides: Layer) -> Space:
    if not layer:
        raise InputError(f"The search space {origin} leaves nothing to search.")
    dimensions: dict[str, list[Json] | Range] = {}
    for key, entry in layer.items():
        if key in NOT_SEARCHABLE:
            raise InputError(f"{entry.source}: {key} cannot be searched. Run one search for each.")
        if key.startswith("scenario."):
            raise InputError(
                f"{entry.source}: {key} changes what is scored, so its values cannot be ranked against each other. "
                "Make it an axis of a table, which `distcl reproduce TABLE.yaml` runs, or fix it with --set."
            )
        if key in NON_RESULT_KEYS:
            raise InputError(f"{entry.source}: {key} changes no result, so it cannot be searched. Give it with --set.")
        if key in overrides:
            raise InputError(f"{entry.source}: {key} is searched, so {overrides[key].source} cannot also fix it.")
        dimensions[key] = (
            _range(key, entry.value, entry.source, config)
            if isinstance(entry.value, dict)
            else _choices(key, entry, config)
        )
    if isinstance(seeds := dimensions.get("seed", []), Range) or len(seeds) > MAX_SEEDS:
        raise InputError(f"{layer['seed'].source}: seeds are repeats of each point, so list up to {MAX_SEEDS} of them.")
    return Space(dimensions | ({"seed": seeds[:1]} if seeds else {}), origin, tuple(cast(list[int], seeds)))


def _choices(key: str, entry: Entry, config: ResolvedConfig) -> list[Json]:
    values = list(entry.value) if isinstance(entry.value, list | tuple) else [entry.value]
    if not 0 < len(values) <= MAX_TRIALS:
        raise InputError(f"{entry.source}: {key} needs from 1 to {MAX_TRIALS:,} values.")
    checked = [validate_key(type(config.settings), key, Entry(value, entry.source)) for value in values]
    return list({json.dumps(value): value for value in checked}.values())


def _range(key: str, fields: dict[str, object], source: str, config: ResolvedConfig) -> Range:
    if not {"low", "high"} <= fields.keys() <= {"low", "high", "log"}:
        raise InputError(f"{source}: a range for {key} has low, high and perhaps log, not {', '.join(fields)}.")
    low, high = (validate_key(type(config.settings), key, Entry(fields[end], source)) for end in ("low", "high"))
    if not (isinstance(low, int | float) and isinstance(high, int | float)) or isinstance(low, bool):
        raise InputError(f"{source}: {key} is not a number, so it takes a list of values and not a range.")
    try:
        log = TypeAdapter(bool).validate_python(fields.get("log", False))
    except ValidationError as error:
        raise InputError(f"{source}: log is true or false, not {fields['log']}.") from error
    if low >= high or (log and low <= 0):
        raise InputError(f"{source}: {key} needs {'0 < ' if log else ''}low < high, not {low} and {high}.")
    return Range(low, high, log)
