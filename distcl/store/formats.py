"""The version of the stored format. `store.migrations` upgrades what earlier versions wrote."""

import itertools
from typing import Any

from distcl.errors import InputError

FORMAT = 5
"""The version of every run, study, state and config that this release writes."""

Document = dict[str, Any]
"""JSON as it was read from a file."""


def check_format(version: object, source: str) -> None:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"{source} has format {version}, and this distcl reads formats 1 to {FORMAT}. Upgrade distcl.")


def keys_set_by(command: list[str]) -> list[str]:
    """The settings in which a manifest's command departs from its preset."""
    pairs = list(itertools.pairwise(command))
    keys = [value.partition("=")[0] for option, value in pairs if option == "--set"]
    return keys + ["seed" for option, value in pairs if option == "--seed" and value != "0"]
