"""What every kind of cluster offers: writing and checking its file, `up`, `down`, and running jobs."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

from distcl.errors import NOTES, InputError
from distcl.launch.cluster_file import ClusterFile, as_number, dig
from distcl.launch.submit import Backend
from distcl.launch.template import MOST_HOURS, PYTHON_TAG, Choices, ray_version
from distcl.launch.tools import Step, run_step

UPGRADE_STEP = (
    "If an earlier release wrote this file, first end its cluster with `distcl cluster down`, which still takes it. "
    "Then write a new one with `distcl cluster init`."
)
GPU_GIB = {"T4": 14.5, "A10G": 22, "L4": 22, "L40S": 44, "A100": 79, "H100": 93}
"""What a program can use of each card, in its largest form."""


class Limits(NamedTuple):
    """The most that a cluster file can start, and for how long."""

    lines: list[str]
    """One for each type of node, and one for the time."""
    workers: int
    gpus: float
    hours: float | None
    """None if the file sets no limit."""


class Provider(Backend):
    """The defaults suit a scheduler, where each job starts its own nodes."""

    default_file: ClassVar = "cluster.yaml"
    init_options: ClassVar[tuple[str, ...]] = ()
    """Which it takes of the options that only some kinds have."""
    results_key: ClassVar[str]
    """Where its file names the place for results, as a message puts it."""
    shared_storage: ClassVar[tuple[str, ...]] = ("s3://", "gs://", "/", "CHANGE-ME")
    """How that place may begin."""
    outlives_jobs: ClassVar = False
    """Whether its machines run, and cost money, between jobs."""

    def __init__(self, file: ClusterFile) -> None:
        self.file, self.name, self.path = file, file.name, os.path.abspath(file.path)

    @classmethod
    @abstractmethod
    def fill_template(cls, choices: Choices) -> str: ...

    @abstractmethod
    def limits(self) -> Limits: ...

    def gpus(self) -> list[tuple[str, float]]:
        """The cards that its nodes may have, each with its GiB, as far as the file names known ones."""
        asked = json.dumps(self.file.document.get("gpus-per-node") or dig(self.file.document, "spec"), default=str)
        return [(gpu, gib) for gpu, gib in GPU_GIB.items() if re.search(rf"(?i)(?<![a-z0-9]){gpu}(?![a-z0-9])", asked)]

    @abstractmethod
    def up_steps(self) -> list[Step]: ...

    @abstractmethod
    def down_steps(self) -> list[Step]:
        """This must work for a file that is not valid, so that any cluster can be ended."""

    def up(self, confirm: Callable[[], None]) -> None:
        """Calls `confirm` before anything that costs money."""
        for step in self.up_steps():
            run_step(step)
        NOTES.warning("It is accepted. Nodes start with each job.")

    def down(self, confirm: Callable[[str | None], None]) -> None:
        """Calls `confirm` first, with the user who started the cluster if that was somebody else."""
        confirm(None)
        for step in self.down_steps():
            run_step(step)

    def require_valid(self) -> None:
        if problems := list(self.problems()):
            raise InputError("\n  ".join([f"{self.file.path} is not ready:", *problems]))

    def problems(self) -> Iterator[str]:
        """What can be found wrong with the file without a network. Each provider adds its own checks."""
        expected = f"{ray_version()}-{PYTHON_TAG}"
        for number, line in enumerate(self.file.text.splitlines(), 1):
            if placeholder := re.search(r"CHANGE-ME[A-Z-]*", line):
                yield f"line {number}: replace {placeholder[0]}."
            if (image := re.search(r"rayproject/ray:([\w.-]+)", line)) and not image[1].startswith(expected):
                yield f"line {number}: the image {image[1]} must have this machine's Ray and Python, {expected}."
            if re.search(r"^[^#]*RAY_AUTH_MODE=[\"']?disabled", line):
                yield f"line {number}: token authentication is switched off."
        if not self.file.results.startswith(self.shared_storage) or self.file.results.startswith("/tmp"):
            yield f"no shared storage: {self.results_key} must name a place that all nodes can write."


def time_limit_problems(key: str, value: object, units_an_hour: int = 1) -> Iterator[str]:
    if value is None:
        yield f"{key} is missing, so nothing limits the cluster's life. {UPGRADE_STEP}"
    elif not 0 < as_number(value) / units_an_hour <= MOST_HOURS:
        yield f"{key} must be a number above 0, and at most {MOST_HOURS // 24} days."
