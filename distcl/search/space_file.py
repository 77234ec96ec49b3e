"""Reads a search space from a user's file or mapping, or from a shipped file."""

import json
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import cast

from pydantic import TypeAdapter, ValidationError

from distcl.config.keys import NON_RESULT_KEYS, Json
from distcl.config.per_task import is_per_task
from distcl.config.shipped import find_file, shipped_files
from distcl.config.table_file import MAX_SEEDS
from distcl.config.validation import as_list, validate_key
from distcl.config.yaml_file import Entry, Layer, read_layer
from distcl.errors import InputError, suggestion
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.plugins.registry import BUILT_IN
from distcl.search.options import MAX_TRIALS
from distcl.search.space import HOLD_KEPT_BYTES, MEMORY_LIMITS, Range, Space
from distcl.search.wide import wide_dimensions

NOT_SEARCHABLE = ("dataset", "data", "layout", "preset", "method.name", "model.weights", "model.weights_sha256")


def shipped_spaces() -> dict[str, Path]:
    return shipped_files("search_spaces")


def default_space_name(config: ResolvedConfig) -> str:
    method, preset = config.settings.method.name, config.settings.preset
    if method not in BUILT_IN:
        raise InputError(f"{method} has no default search space. Give --space wide --budget N, or --space FILE.")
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
    """`wide: true` adds the wide space, whose settings give way to the layer's own and to `overrides`."""
    layer = dict(layer)
    is_wide = _flag("wide", layer.pop("wide", Entry(False, origin)))
    by_default = Entry(is_wide and not layer.keys() & MEMORY_LIMITS, origin)
    holds_bytes = _flag(HOLD_KEPT_BYTES, layer.pop(HOLD_KEPT_BYTES, by_default))
    dimensions = {key: _dimension(key, entry, config, overrides) for key, entry in layer.items()}
    wide = {k: each for k, each in wide_dimensions(config).items() if k not in layer | overrides} if is_wide else {}
    if not (dimensions or wide):
        raise InputError(f"The search space {origin} leaves nothing to search.")
    if isinstance(seeds := dimensions.get("seed", []), Range) or len(seeds) > MAX_SEEDS:
        raise InputError(f"{layer['seed'].source}: seeds are repeats of each point, so list up to {MAX_SEEDS} of them.")
    return Space(
        {**wide, **dimensions, **({"seed": seeds[:1]} if seeds else {})},
        origin,
        tuple(cast(list[int], seeds)),
        holds_bytes,
        fixed=frozenset(overrides),
        from_wide=frozenset(wide),
    )


def _dimension(key: str, entry: Entry, config: ResolvedConfig, overrides: Layer) -> list[Json] | Range:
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
    if key == "model.backbone" and config.values.get("model.weights"):
        raise InputError(f"{entry.source}: model.weights belong to one network, so {key} cannot be searched.")
    if isinstance(entry.value, Mapping) and not is_per_task(entry.value):
        return _range(key, entry.value, entry.source, config)
    return _choices(key, entry, config)


def _choices(key: str, entry: Entry, config: ResolvedConfig) -> list[Json]:
    values = as_list(entry.value, MAX_TRIALS)
    if not 0 < len(values) <= MAX_TRIALS:
        raise InputError(f"{entry.source}: {key} needs from 1 to {MAX_TRIALS:,} values.")
    checked = [validate_key(type(config.settings), key, Entry(value, entry.source)) for value in values]
    return list({json.dumps(value): value for value in checked}.values())


def _range(key: str, fields: Mapping[str, object], source: str, config: ResolvedConfig) -> list[Json] | Range:
    """With a step it is a list."""
    if fields.keys() - {"log", "step"} != {"low", "high"} or len(fields) > 3:
        given = ", ".join(map(str, fields))
        raise InputError(f"{source}: a range for {key} has low, high and perhaps log or step, not {given}.")
    low, high = (validate_key(type(config.settings), key, Entry(fields[end], source)) for end in ("low", "high"))
    if not (isinstance(low, int | float) and isinstance(high, int | float)) or isinstance(low, bool):
        raise InputError(f"{source}: {key} is not a number, so it takes a list of values and not a range.")
    log = _flag("log", Entry(fields.get("log", False), source))
    if low >= high or (log and low <= 0):
        raise InputError(f"{source}: {key} needs {'0 < ' if log else ''}low < high, not {low} and {high}.")
    if "step" not in fields:
        return Range(low, high, log)
    first, last = Decimal(str(low)), Decimal(str(high))  # in which 0.1 + 0.2 is 0.3
    try:
        step = TypeAdapter(Decimal).validate_python(str(fields["step"]))
    except ValidationError as error:
        raise InputError(f"{source}: step is a number, not {fields['step']}.") from error
    if not (last - first) / (MAX_TRIALS - 1) <= step <= last - first:
        raise InputError(f"{source}: a step of {step} must give {key} from 2 to {MAX_TRIALS:,} values.")
    values = [f"{first + step * count:f}" for count in range(int((last - first) / step) + 1)]
    return _choices(key, Entry(values, source), config)


def _flag(name: str, entry: Entry) -> bool:
    try:
        return TypeAdapter(bool).validate_python(entry.value)
    except ValidationError as error:
        raise InputError(f"{entry.source}: {name} is true or false, not {entry.value}.") from error
