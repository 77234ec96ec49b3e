"""A job in the form that is sent to a worker. Processes that only pass it on need not import torch."""

import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import ray
from ray import cloudpickle

from distcl.cluster.compute import Allocation
from distcl.cluster.runtime import REAL_HOME
from distcl.errors import exiting_package
from distcl.kernels.allocator import keep_freed_memory
from distcl.metrics import Progress
from distcl.scheduling.events import Event, Failure, Heartbeat
from distcl.scheduling.node_check import check_gpu, check_node
from distcl.store.folder import Folder

if TYPE_CHECKING:
    from distcl.data.split import Split
    from distcl.distributed.collectives import Group
    from distcl.scheduling.job import Job

PROGRESS_SECONDS = 2


@dataclass(frozen=True)
class SerializedJob:
    pickled: bytes
    """The job without its images."""
    splits: list[ray.ObjectRef]
    """References into Ray's object store, through which images reach each node once."""
    allocation: Allocation
    folder: Folder
    software: dict[str, str] | None
    """The driver's versions. They stand outside the pickle, which a node with other versions may fail to load."""

    def __deepcopy__(self, memo: object) -> "SerializedJob":
        return self

    def __repr__(self) -> str:  # Tune puts this in names
        return "job"

    def run(self, group: "Group", emit: Callable[[Event], None]) -> Failure | None:
        import torch

        from distcl.scheduling.job import run_job

        if REAL_HOME in os.environ:  # credentials and model caches are there
            os.environ["HOME"] = os.environ[REAL_HOME]
        torch.set_num_threads(self.allocation.threads)
        keep_freed_memory()
        last_progress = time.monotonic()

        def emit_throttled(event: Event) -> None:
            nonlocal last_progress
            if isinstance(event, Progress) and time.monotonic() - last_progress < PROGRESS_SECONDS:
                return
            if not isinstance(event, Heartbeat):
                last_progress = time.monotonic()
            emit(event)

        try:
            check_node(self.folder, self.software)
            if self.allocation.gpus:
                check_gpu()
            run_job(_with_splits(pickle.loads(self.pickled), *map(_fetch, self.splits)), group, emit_throttled)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and exiting_package(error) == "ray":  # as Tune ends a trial
                raise
            return Failure.of(error)
        return None


@lru_cache(maxsize=4)
def _fetch(reference: ray.ObjectRef) -> "Split":
    """Cached, so that a worker's next job reuses the images on its GPU and a frozen backbone's features."""
    return ray.get(reference)


class JobSerializer:
    def __init__(self, allocation: Allocation, software: dict[str, str] | None) -> None:
        self.allocation, self.software = allocation, software
        self._references: dict[Split, ray.ObjectRef] = {}

    def serialize(self, job: "Job") -> SerializedJob:
        splits = [job.experiment.stream.train, job.experiment.stream.scored]
        for split in splits:
            if split not in self._references:
                self._references[split] = ray.put(split)
        bare = cloudpickle.dumps(_with_splits(job, None, None))
        references = [self._references[split] for split in splits]
        return SerializedJob(bare, references, self.allocation, job.folder, self.software)


def _with_splits(job: "Job", train: "Split | None", scored: "Split | None") -> "Job":
    stream = replace(job.experiment.stream, train=train, scored=scored)  # type: ignore[arg-type]
    return replace(job, experiment=replace(job.experiment, stream=stream))
