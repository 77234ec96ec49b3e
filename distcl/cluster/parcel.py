"""A job on its way to a worker. Processes that only pass it on need not import torch."""

import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import ray

from distcl.cluster.runtime import REAL_HOME
from distcl.training.events import Event, Failure, Progress

if TYPE_CHECKING:
    from distcl.training.collectives import Group
    from distcl.training.job import Job

PROGRESS_SECONDS = 2


@dataclass(frozen=True)
class Parcel:
    job: bytes
    splits: list[Any]
    """References into Ray's object store, through which images reach each node once."""
    threads: int

    def __deepcopy__(self, memo: object) -> "Parcel":
        return self

    def __repr__(self) -> str:  # Tune puts this in names
        return "job"

    def run(self, group: "Group", emit: Callable[[Event], None]) -> Failure | None:
        import torch

        from distcl.training.job import run_job

        if REAL_HOME in os.environ:  # credentials and model caches are there
            os.environ["HOME"] = os.environ[REAL_HOME]
        torch.set_num_threads(self.threads)
        last_progress = time.monotonic()

        def emit_sparingly(event: Event) -> None:
            nonlocal last_progress
            if isinstance(event, Progress) and time.monotonic() - last_progress < PROGRESS_SECONDS:
                return
            last_progress = time.monotonic()
            emit(event)

        try:
            run_job(_with_splits(pickle.loads(self.job), *map(_fetch, self.splits)), group, emit_sparingly)
        except Exception as error:
            return Failure.of(error)
        return None


@lru_cache(maxsize=4)
def _fetch(reference: Any) -> Any:
    """A worker's next job then finds the images still on its GPU, and a frozen backbone's features."""
    return ray.get(reference)


class Packer:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._references: dict[Any, Any] = {}

    def pack(self, job: "Job") -> Parcel:
        splits = [job.course.stream.train, job.course.stream.scored]
        for split in splits:
            if split not in self._references:
                self._references[split] = ray.put(split)
        bare = pickle.dumps(_with_splits(job, None, None))
        return Parcel(bare, [self._references[split] for split in splits], self.threads)


def _with_splits(job: "Job", train: Any, scored: Any) -> "Job":
    return replace(job, course=replace(job.course, stream=replace(job.course.stream, train=train, scored=scored)))
