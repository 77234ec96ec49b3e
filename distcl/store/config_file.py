"""A config as a YAML file: reading the user's, and writing one for an export."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from distcl.config.keys import Values
from distcl.config.settings import SECTIONS
from distcl.config.shipped import find_file
from distcl.config.yaml_file import Entry, Layer, read_layer
from distcl.errors import InputError
from distcl.store.formats import check_format
from distcl.store.migrations.documents import upgrade_origin


class ConfigFile(NamedTuple):
    layer: Layer
    exported: bool = False
    """Whether distcl wrote it. If so, any setting that it lacks was added later."""
    origin: Mapping[str, object] = {}
    """What an export says about the trial that it came from. It changes no setting."""


def find_config(name: str | os.PathLike[str]) -> Path:
    """A file, or a shipped config by its bare name. A missing lvt-plus.yaml is the user's own, and an error."""
    path = Path(name).expanduser()
    return path if path.suffix else find_file(path, "configs")


def read_config(path: Path) -> ConfigFile:
    layer = read_layer(path)
    if not layer:  # as a failed `distcl export > FILE` leaves it
        raise InputError(f"The config {path} is empty.")
    version, origin = layer.pop("format", None), layer.pop("origin", Entry({}, "")).value
    if version:
        check_format(version.value, str(path))
    return ConfigFile(layer, version is not None, upgrade_origin(origin) if isinstance(origin, dict) else {})


class _Dumper(yaml.SafeDumper):
    """Sections as blocks, and lists on one line."""

    def represent_list(self, data: Iterable[object]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)


def nested(values: Values) -> Values:
    document = {key: value for key, value in values.items() if "." not in key}
    for section in SECTIONS:
        prefix = f"{section}."
        document[section] = {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
    return document


def to_yaml(document: Values) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
