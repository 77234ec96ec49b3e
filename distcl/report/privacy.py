"""What a page that is sent to others leaves out, unless its author asks for it."""

import re
from collections.abc import Iterable
from typing import Any

from distcl.config.presets import NAMED_DATASETS
from distcl.store.manifest import Manifest

_WHOLE_PATH = re.compile(r"([\w.]+=)?(?:/|\w+://).*", re.DOTALL)
"""A setting's value, or a word of a command such as KEY=PATH."""
_FOLDERS_IN_TEXT = re.compile(r"(?:\w+://|(?<![\w./])/)(?:[^\s/]+/)+")


def has_public_images(manifest: Manifest) -> bool:
    """A copy that --data names could hold any images."""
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
    """For a message. Only a path that is known can be told from the words around it if it has spaces."""
    paths = (
        str(each).removeprefix(match[1] or "") for each in known_paths if (match := _WHOLE_PATH.fullmatch(str(each)))
    )
    for folder in sorted({_split(path)[0] for path in paths} - {"", "/"}, key=len, reverse=True):
        text = text.replace(folder, "")
    return _FOLDERS_IN_TEXT.sub("", text)


def _split(path: str) -> tuple[str, str]:
    """A URI's query may hold an address or a key."""
    folder, slash, name = (path.partition("?")[0] if "://" in path else path).rstrip("/").rpartition("/")
    return folder + slash, name
