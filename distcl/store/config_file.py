"""A config as a YAML file: reading the user's, and writing one for an export."""

from pathlib import Path
from typing import Any

import yaml

from distcl.config.settings import SECTIONS
from distcl.config.yaml_file import Entry, Layer, read_layer
from distcl.errors import InputError
from distcl.store.formats import FORMAT, check_format


def read_config(path: Path) -> Layer:
    layer = read_layer(path)
    if not layer:  # as a failed `distcl export > FILE` leaves it
        raise InputError(f"The config {path} is empty.")
    check_format(layer.pop("format", Entry(FORMAT, "")).value, str(path))
    layer.pop("origin", None)  # says where an export came from, and sets nothing
    return layer


class _Dumper(yaml.SafeDumper):
    """Sections as blocks, and lists on one line."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)


def nested(values: dict[str, Any]) -> dict[str, Any]:
    document = {key: value for key, value in values.items() if "." not in key}
    for section in SECTIONS:
        prefix = f"{section}."
        document[section] = {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
    return document


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
