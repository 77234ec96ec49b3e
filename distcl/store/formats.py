"""Format versions."""

from distcl.errors import InputError

FORMAT = 1
"""The version of every stored run, study, state and config."""


def check_format(version: object, source: str) -> None:
    if str(version) != str(FORMAT):
        raise InputError(f"{source} has format {version}, and this distcl reads format {FORMAT}. Upgrade distcl.")
