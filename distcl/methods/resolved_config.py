"""A method with all its settings: the preset, then a config file, then single overrides."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from distcl.config.presets import NAMED_DATASETS, preset_values, pretrained_values
from distcl.config.settings import AnySettings, Preset, Settings
from distcl.config.validation import validate
from distcl.config.yaml_file import Entry, Layer
from distcl.errors import InputError, suggestion
from distcl.json_types import Json, Values
from distcl.methods.registry import MethodClass, absolute_name, load_method, method_source
from distcl.models.pretrained import preprocessing


@dataclass(frozen=True, eq=False)
class ResolvedConfig:
    """Plain values, so that it can be stored and sent to workers."""

    values: Values
    source: str | None = None
    """The code of a user's method file."""

    def __reduce__(self) -> tuple[object, ...]:
        return ResolvedConfig, (self.values, self.source)

    @property
    def method(self) -> MethodClass:
        return load_method(str(self.values["method.name"]), self.source)

    @cached_property
    def settings(self) -> AnySettings:
        return _validate(self.method, as_layer(self.values, "stored settings"))

    def changed(self, layer: Layer) -> "ResolvedConfig":
        settings = _validate(self.method, as_layer(self.values, "settings") | layer)
        return ResolvedConfig(settings.flat(), self.source)


def as_layer(values: Mapping[str, object], source: str) -> Layer:
    return {key: Entry(value, source) for key, value in values.items()}


def _validate(method: MethodClass, layer: Layer) -> AnySettings:
    return validate(Settings[method.Options, method.Network], layer)  # type: ignore[name-defined]


def resolve(config: Layer, overrides: Layer, default_preset: Preset) -> ResolvedConfig:
    given = config | overrides
    dataset = _text(given, "dataset")
    if dataset is None:
        raise InputError(f"Name a data set ({', '.join(NAMED_DATASETS)} or a folder), or give --config.")
    if "data" not in overrides and dataset != _text(config, "dataset") and "dataset" in config:
        given.pop("data", None)  # the config's copy is of another data set
    if dataset not in NAMED_DATASETS:
        if not os.path.exists(os.path.expanduser(dataset)):
            raise InputError(f"{dataset} is neither a data set nor a folder. {suggestion(dataset, NAMED_DATASETS)}")
        dataset = _absolute(dataset)
    preset: Any = _text(given, "preset") or default_preset
    if preset not in get_args(Preset):
        raise InputError(f"Unknown preset {preset}. {suggestion(preset, get_args(Preset))}")
    name, data = absolute_name(_text(given, "method.name") or "lvt"), _text(given, "data")
    source = method_source(name)
    method = load_method(name, source)
    defaults = preset_values(preset, dataset) | method.preset(preset, dataset)
    if "scenario.order" in given and isinstance(order := given["scenario.order"].value, list):
        # The preset's count of classes must not contradict the user's own list of them.
        most = defaults.get("scenario.classes")
        defaults["scenario.classes"] = min(len(order), most if isinstance(most, int) else len(order)) or None
    chosen = {"dataset": dataset, "data": data and _absolute(data), "preset": preset, "method.name": name}
    given |= as_layer(chosen, "options")
    settings = _validate(method, as_layer(defaults, f"preset {preset}") | given)
    if backbone := getattr(settings.model, "backbone", None):
        frozen = settings.model.frozen if "model.frozen" in given else None
        defaults |= preprocessing(backbone) | pretrained_values(preset, frozen)
        settings = _validate(method, as_layer(defaults, f"preset {preset}") | given)
    return ResolvedConfig(settings.flat(), source)


def set_options(values: Mapping[str, Json]) -> list[str]:
    words = (f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in values.items())
    return [word for assignment in words for word in ("--set", assignment)]


def command_arguments(config: ResolvedConfig) -> list[str]:
    """What to type to get this config: its names, and the settings that differ from its preset's."""
    values = config.values
    names = {key: values[key] for key in ("dataset", "data", "preset", "method.name", "seed")}
    pretrained = {key: values[key] for key in ("model.backbone", "model.frozen") if values.get("model.backbone")}
    plain = resolve({}, as_layer(names | pretrained, "settings"), "small").values
    settings = config.settings
    arguments = [settings.dataset, *(["--data", settings.data] if settings.data else [])]
    arguments += ["--method", settings.method.name, "--preset", settings.preset, "--seed", str(settings.seed)]
    return arguments + set_options(pretrained | {key: value for key, value in values.items() if value != plain[key]})


def _text(layer: Layer, key: str) -> str | None:
    value, source = layer.get(key, Entry(None, ""))
    if not isinstance(value, str | None):
        raise InputError(f"{source}: {key} must be one name, not {value}.")
    return value


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
