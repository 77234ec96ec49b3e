"""Where the files that come with distcl, or with a submitted job, are found."""

from pathlib import Path

PACKAGE = Path(__file__).parent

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
