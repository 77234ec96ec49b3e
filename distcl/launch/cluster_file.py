"""A cluster file of any of the four kinds, and what all of them say."""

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

DEFAULT_HOURS = 24
MOST_HOURS = 120 * 24
"""Google's limit on a machine's termination time."""


def dig(document: Any, *path: str | int) -> Any:
    """None where the path leads nowhere."""
    for step in path:
        try:
            document = document[step]
        except (KeyError, IndexError, TypeError):
            return None
    return document


@dataclass(frozen=True)
class ClusterFile:
    path: Path
    kind: str
    text: str
    document: dict[str, Any]
    """For SLURM, its #SBATCH options."""

    @classmethod
    def read(cls, path: Path) -> "ClusterFile":
        content = read_limited(path)
        if b"#SBATCH" in content:
            text = content.decode(errors="replace")
            return cls(path, "slurm", text, dict(re.findall(r"^#SBATCH\s+--([\w-]+)[= ]?(\S*)", text, re.MULTILINE)))
        compose(content, str(path))  # for its messages
        try:
            document = yaml.safe_load(content)
        except yaml.YAMLError as error:
            raise InputError(f"{path}: {error}") from error
        kind = "kubernetes" if dig(document, "kind") == "RayJob" else dig(document, "provider", "type")
        if kind not in ("aws", "gcp", "kubernetes"):
            raise InputError(
                f"{path} is no AWS or GCP launcher file, RayJob or SLURM script. See `distcl cluster init`."
            )
        return cls(path, kind, content.decode(errors="replace"), document)

    @property
    def name(self) -> str:
        where = {"kubernetes": ("metadata", "name"), "slurm": ("job-name",)}.get(self.kind, ("cluster_name",))
        return str(dig(self.document, *where) or "")

    @property
    def is_launcher(self) -> bool:
        """Whether its machines come from Ray's launcher, and so outlive a job."""
        return self.kind in ("aws", "gcp")

    def editable(self) -> dict[str, Any]:
        """A copy of the document in which YAML's aliases no longer share one object."""
        return json.loads(json.dumps(self.document, default=str))

    def note(self, name: str) -> str:
        """One of distcl's own values. Each kind of file has a place for them that its other readers ignore."""
        if self.kind == "slurm":
            match = re.search(rf"^# distcl/{name}: (.+?)(  #.*)?$", self.text, re.MULTILINE)
            return match[1].strip() if match else ""
        where = ("annotations", f"distcl/{name}") if self.kind == "kubernetes" else (name,)
        value = dig(self.document, "metadata", *where)
        return "" if value is None else str(value)

    @property
    def results(self) -> str:
        """Where results go unless a command has its own --out."""
        return self.note("results")

    @property
    def price(self) -> float | None:
        """Of one GPU machine for an hour."""
        text = self.note("price").strip("\"'")
        if text in ("", "unknown"):
            return None
        if not (price := _number(text)) >= 0:
            raise InputError(f"{self.path}: the price must be a number such as 0.98, with no currency, not {text}.")
        return price

    @property
    def max_hours(self) -> float | None:
        """The limit on the cluster's life. None where a SLURM partition sets it."""
        if self.kind == "slurm":
            return _slurm_hours(self.document.get("time", ""))
        if self.kind == "kubernetes":
            seconds = dig(self.document, "spec", "activeDeadlineSeconds")
            key, hours = "activeDeadlineSeconds", DEFAULT_HOURS if seconds is None else _number(str(seconds)) / 3600
        else:
            key, hours = "max_hours", _number(self.note("max_hours") or str(DEFAULT_HOURS))
        if not 0 < hours <= MOST_HOURS:
            raise InputError(f"{self.path}: {key} must be a number above 0, and at most {MOST_HOURS // 24} days.")
        return hours


def _number(text: str) -> float:
    """NaN if it is none, which fails every comparison."""
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return math.nan


def _slurm_hours(text: str) -> float | None:
    """sbatch takes M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. A time of 0 means no limit."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        return None
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    first_unit = 1 if days or len(parts) == 3 else 1 / 60
    return 24 * int(days or 0) + sum(part * first_unit / 60**place for place, part in enumerate(parts)) or None
