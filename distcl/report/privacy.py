"""Keeps the user's photos and paths out of a report, which may be sent to others."""

import re
from collections.abc import Iterable
from typing import Any

from distcl.config.presets import NAMED_DATASETS
from distcl.store.manifest import Manifest

_WHOLE_PATH = re.compile(r"([\w.]+=)?(?:/|\w+://).*", re.DOTALL)
"""A setting's value, or a word of a command such as KEY=PATH."""
_FOLDERS_IN_TEXT = re.compile(r"(?:\w+://|(?<![\w./])/)(?:[^\s/]+/)+")


def has_public_images(manifest: Manifest) -> bool:
    """Only a named data set counts as public, and not if --data points at a local copy, which could hold anything."""
    return manifest.settings["dataset"] in NAMED_DATASETS and not manifest.settings.get("data")


def last_names(value: Any) -> Any:
    """Cuts each path in a value, a list or a mapping down to its last name."""
    if isinstance(value, dict):
        return {key: last_names(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(last_names, value))
    if isinstance(value, str) and (match := _WHOLE_PATH.fullmatch(value)):
        return (match[1] or "") + _split(value)[1]
    return value


def without_folders(text: str, known_paths: Iterable[object]) -> str:
    """Cuts the paths in a message down to their last names. A path with spaces is found only if it is known."""
    paths = (
        str(each).removeprefix(match[1] or "") for each in known_paths if (match := _WHOLE_PATH.fullmatch(str(each)))
    )
    for folder in sorted({_split(path)[0] for path in paths} - {"", "/"}, key=len, reverse=True):
        text = text.replace(folder, "")
    return _FOLDERS_IN_TEXT.sub("", text)


def _split(path: str) -> tuple[str, str]:
    """The folder and the last name. A URI's query is dropped, since it may hold an address or a key."""
    folder, slash, name = (path.partition("?")[0] if "://" in path else path).rstrip("/").rpartition("/")
    return folder + slash, name
