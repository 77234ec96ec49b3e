"""Reads a cluster file of any kind, as far as the values that all kinds have."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from distcl.config.yaml_file import compose, read_limited
from distcl.errors import InputError


def dig(document: Any, *path: str | int) -> Any:
    """None where the path leads nowhere."""
    for step in path:
        try:
            document = document[step]
        except (KeyError, IndexError, TypeError):
            return None
    return document


def as_number(value: object) -> float:
    """NaN, which fails every comparison, if the value is no finite number."""
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    return math.nan


@dataclass(frozen=True)
class ClusterFile:
    path: Path
    kind: str
    text: str
    document: dict[str, Any]
    """For SLURM, its #SBATCH options."""
    name: str
    results: str
    """Where results go unless a command has its own --out."""
    price_text: str

    @classmethod
    def read(cls, path: Path) -> "ClusterFile":
        """Each format keeps distcl's own values, the results and the price, where its other readers ignore them."""
        content = read_limited(path)
        text = content.decode(errors="replace")
        if "#SBATCH" in text:
            document = dict(re.findall(r"^#SBATCH\s+--([\w-]+)[= ]?(\S*)", text, re.MULTILINE))
            notes = dict(re.findall(r"^# (distcl/\w+): (.+?)(?:  #.*)?$", text, re.MULTILINE)[::-1])  # the first counts
            kind, name, prefix = "slurm", document.get("job-name"), "distcl/"
        elif dig(document := _load_yaml(content, path), "kind") == "RayJob":
            notes = dig(document, "metadata", "annotations")
            kind, name, prefix = "kubernetes", dig(document, "metadata", "name"), "distcl/"
        elif dig(document, "provider", "type") in ("aws", "gcp"):
            notes = dig(document, "metadata")
            kind, name, prefix = dig(document, "provider", "type"), document.get("cluster_name"), ""
        else:
            raise InputError(
                f"{path} is no AWS or GCP launcher file, RayJob or SLURM script. See `distcl cluster init`."
            )
        values = name, dig(notes, f"{prefix}results"), dig(notes, f"{prefix}price")
        return cls(path, kind, text, document, *("" if value is None else str(value).strip() for value in values))

    def editable(self) -> dict[str, Any]:
        """A copy of the document in which YAML's aliases no longer share one object."""
        return json.loads(json.dumps(self.document, default=str))

    @property
    def price(self) -> float | None:
        """The price of one GPU machine for an hour."""
        text = self.price_text.strip("\"'")
        if text in ("", "unknown"):
            return None
        if not (price := as_number(text)) >= 0:
            raise InputError(f"{self.path}: the price must be a number such as 0.98, with no currency, not {text}.")
        return price


def _load_yaml(content: bytes, path: Path) -> Any:
    compose(content, str(path))  # it words syntax errors better
    try:
        return yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {error}") from error
