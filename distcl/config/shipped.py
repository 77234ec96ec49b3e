"""Where the files that come with distcl, or with a submitted job, are found."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent.parent

# Environment variables that a submitted job is given.
RESULTS_ROOT = "DISTCL_OUT_ROOT"
POSSIBLE_NODES = "DISTCL_POSSIBLE_NODES"
SHIPPED_METHODS = "DISTCL_SHIPPED_METHODS"
WAIT_MINUTES = "DISTCL_WAIT_MINUTES"

DEFAULT_WAIT_MINUTES = 30
"""How long a job waits for nodes. A new GPU machine pulls an image and installs torch before it joins."""


def shipped_folder(name: str) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


def shipped_files(folder: str) -> dict[str, Path]:
    """A shipped folder's YAML files, by name."""
    return {path.stem: path for path in shipped_folder(folder).glob("*.yaml")}


def find_file(name: str | os.PathLike[str], folder: str) -> Path:
    """The user's file if there is one, and otherwise the shipped one of that name, if there is one."""
    path = Path(name).expanduser()
    if path.exists() or str(path.parent) not in (".", folder):
        return path
    return shipped_files(folder).get(path.stem, path)
