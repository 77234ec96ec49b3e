"""Format versions, and how the documents of earlier ones are upgraded when they are read.

Format 2 has these, which format 1 lacks:
- in scores and results, `trained_with`
- in states, the names of the frozen parameters
- in the manifest, `added`, `overrides`, `built_in_code` and `code`, with the copy of a user's method

Format 3 adds these:
- in results, `output_classes`, and null in a matrix for a task that has no test images
- in the kept images, the hashes of all images that the run has used

Format 4 adds a checksum to each JSON and safetensors file, and the folder of backups.

Format 5 adds these:
- the record of the files that distcl wrote, which `store.ownership` works out for an earlier folder
- in the kept images, the signatures of all images that the run has used
- in the manifest, `grey_bits` and `pinned_space`
- in a study's journal, which trials lie outside its space
"""

import itertools
from typing import Any

from distcl.errors import InputError
from distcl.metrics import TrainedWith

FORMAT = 5
"""The version of every run, study, state and config that this release writes."""

Document = dict[str, Any]
"""JSON as it was read from a file."""


def check_format(version: object, source: str) -> None:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"{source} has format {version}, and this distcl reads formats 1 to {FORMAT}. Upgrade distcl.")


def upgrade_scores(document: Document) -> Document:
    """For a state's scores and for a run's result."""
    unrecorded = TrainedWith(device=None, precision=None, workers=None, revision=1)
    return document | {"trained_with": document.get("trained_with", [unrecorded] * len(document["history"]))}


def upgrade_manifest(document: Document) -> Document:
    """Before `grey_bits` was recorded, all 16 bits counted."""
    return {"grey_bits": 16, "overrides": keys_set_by(document["command"])} | document


def keys_set_by(command: list[str]) -> list[str]:
    """The settings in which a manifest's command departs from its preset."""
    pairs = list(itertools.pairwise(command))
    keys = [value.partition("=")[0] for option, value in pairs if option == "--set"]
    return keys + ["seed" for option, value in pairs if option == "--seed" and value != "0"]
