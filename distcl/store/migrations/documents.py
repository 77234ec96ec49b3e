"""Upgrades the content of a stored file as it is read. The file itself stays as it is."""

import json
import re
from typing import TYPE_CHECKING

from distcl.metrics import TrainedWith
from distcl.store.formats import MANIFEST, RESULT, Document, keys_set_by

if TYPE_CHECKING:
    import numpy as np


def must_have_checksum(version: int) -> bool:
    return version >= 4


def is_report_without_checksum(content: bytes) -> bool:
    """Before format 4, only its title showed that distcl wrote a report."""
    return b"distcl sha256 " not in content and bool(re.search(rb"<title>distcl (run|study|comparison): ", content))


def upgrade_json(name: str, document: Document) -> Document:
    """`name` is the file's within its folder."""
    if name == MANIFEST:  # before `grey_bits` was stored, all 16 bits counted
        return {"grey_bits": 16, "overrides": keys_set_by(document["command"])} | document
    if name == RESULT and "methods" in document:
        return _upgrade_comparison(document)
    if name == RESULT:
        return {"output_classes": list(range(len(document["classes"])))} | _upgrade_scores(document)
    return _upgrade_scores(document) if name.startswith("scores/") else document


def upgrade_tensor_metadata(metadata: Document) -> Document:
    """Until format 3, the kept images had their facts as separate keys."""
    facts = json.loads(metadata["distcl"]) if "distcl" in metadata else metadata
    if "scores" in facts:  # it is a state
        return {"frozen": None} | facts | {"scores": _upgrade_scores(facts["scores"])}
    return facts


def upgrade_kept_images(arrays: dict[str, "np.ndarray"]) -> dict[str, "np.ndarray"]:
    """Formats 1 and 2 list no used images. Formats 3 and 4 list them without signatures."""
    import numpy as np  # not at the top, so that `distcl status` starts without it

    from distcl.data.likeness import no_signatures

    kinds = {"seen_hashes": np.uint64, "seen_labels": np.int64, "seen_in_training": np.bool_}
    arrays = {name: np.zeros(0, kind) for name, kind in kinds.items()} | arrays
    return {"seen_signatures": no_signatures(len(arrays["seen_hashes"]))} | arrays


def upgrade_origin(origin: Document) -> Document:
    """For an exported config. Format 1 named no revision, since every method had its first."""
    return origin and {"revision": 1} | origin


def _upgrade_scores(document: Document) -> Document:
    unknown = TrainedWith(device=None, precision=None, workers=None, revision=1)
    return {"trained_with": [unknown] * len(document["history"])} | document


def _upgrade_comparison(document: Document) -> Document:
    for method in document["methods"]:
        method["metrics"].setdefault("weighted_average_accuracy", {"mean": None, "deviation": None, "values": []})
    return {"layout": None} | document
