"""A job on its way to a worker, and the functions that Ray Tune runs as trials.

torch and Tune are imported only where they are used, so that processes that only pass a job on start quickly.
"""

import asyncio
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle
from ray.actor import ActorHandle

from distcl.cluster.compute import Allocation
from distcl.errors import exiting_package
from distcl.kernels.allocator import collect_garbage_seldom, keep_freed_memory
from distcl.metrics import OBJECTIVES, Objective, Progress, Scores
from distcl.scheduling.events import Event, Failure, Heartbeat
from distcl.scheduling.node_check import check_gpu, check_node
from distcl.store.folder import Folder

if TYPE_CHECKING:
    from distcl.data.split import Split
    from distcl.distributed.collectives import Group
    from distcl.scheduling.job import Job

PROGRESS_SECONDS = 2

TrialConfig = dict[str, Any]
"""The searched settings under their own keys, beside `name`, `objective` and `job`, a SerializedJob."""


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
    queue: ActorHandle | None
    """The JobQueue of its worker group, if it has several workers."""
    drivers_node: str

    def __deepcopy__(self, memo: object) -> "SerializedJob":  # Tune copies each trial's config
        return self

    def __repr__(self) -> str:  # Tune puts this in names
        return "job"

    def run(self, group: "Group", emit: Callable[[Event], None]) -> Failure | None:
        import torch

        from distcl.scheduling.job import run_job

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
            splits = [_fetch(each, self.drivers_node) for each in self.splits]
            run_job(_with_splits(pickle.loads(self.pickled), *splits), group, emit_throttled)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and exiting_package(error) == "ray":  # as Tune ends a trial
                raise
            return Failure.of(error)
        return None


@lru_cache(maxsize=4)
def _fetch(reference: ray.ObjectRef, drivers_node: str) -> "Split":
    """Cached, so that a worker's next job reuses the images on its GPU and a frozen backbone's features."""
    from distcl.cluster.cache_copies import local_file

    split: Split = ray.get(reference)
    split.images.find_files(partial(local_file, drivers_node=drivers_node))
    return split


class JobSerializer:
    def __init__(self, allocation: Allocation, software: dict[str, str] | None) -> None:
        self.allocation, self.software = allocation, software
        self._references: dict[Split, ray.ObjectRef] = {}

    def serialize(self, job: "Job", queue: ActorHandle | None) -> SerializedJob:
        splits = [job.experiment.stream.train, job.experiment.stream.scored]
        for split in splits:
            if split not in self._references:
                self._references[split] = ray.put(split)
        bare = cloudpickle.dumps(_with_splits(job, None, None))
        references = [self._references[split] for split in splits]
        node = ray.get_runtime_context().get_node_id()
        return SerializedJob(bare, references, self.allocation, job.folder, self.software, queue, node)


def _with_splits(job: "Job", train: "Split | None", scored: "Split | None") -> "Job":
    stream = replace(job.experiment.stream, train=train, scored=scored)  # type: ignore[arg-type]
    return replace(job, experiment=replace(job.experiment, stream=stream))


class JobQueue:
    """The Ray actor that passes jobs to a worker group, and their events back.

    A job of `None` tells the workers to exit, and an event of `None` marks the end of a job.
    """

    def __init__(self, workers: int) -> None:
        self.jobs: list[asyncio.Queue[SerializedJob | None]] = [asyncio.Queue() for _ in range(workers)]
        self.events: asyncio.Queue[Event | None] = asyncio.Queue()
        self.workers: list[ActorHandle] = []
        self.ready = asyncio.Event()

    async def submit(self, job: SerializedJob | None) -> None:
        for queue in self.jobs:
            queue.put_nowait(job)

    async def join(self, worker: ActorHandle) -> None:
        self.workers.append(worker)
        if len(self.workers) == len(self.jobs):
            self.ready.set()

    async def take(self, rank: int) -> SerializedJob | None:
        return await self.jobs[rank].get()

    async def wait_for_workers(self) -> list[ActorHandle]:
        await self.ready.wait()
        return self.workers

    async def post(self, *events: Event | None) -> None:
        for event in events:
            self.events.put_nowait(event)

    async def receive(self) -> Event | None:
        return await self.events.get()


def _reporter(objective: Objective) -> Callable[[Event], None]:
    """Each report repeats the latest figures, since Tune shows a trial's last report as its result."""
    from ray import tune

    figures: dict[str, float] = {}

    def report(event: Event) -> None:
        if isinstance(event, Scores):
            figures.update(task=event.tasks, score=OBJECTIVES[objective](event.matrix))
            figures.update({name: value for name, value in event.history[-1].items() if name.startswith("loss")})
        elif isinstance(event, Progress):
            figures.update(loss=event.loss)
        tune.report({**figures, "event": pickle.dumps(event)})  # Tune would flatten anything but bytes

    return report


def train_here(config: TrialConfig) -> None:
    """A one-worker job, on an actor that Tune reuses."""
    collect_garbage_seldom()
    from distcl.distributed.collectives import Group
    from distcl.distributed.devices import local_device

    report = _reporter(config["objective"])
    failure = config["job"].run(Group(local_device(bool(ray.get_gpu_ids()))), report)
    if failure is not None:
        report(failure)
        if failure.kind != "diverged":
            raise RuntimeError(failure.reason)  # a CUDA error spoils the process, so Tune must not reuse it


def train_on_worker_group(config: TrialConfig) -> None:
    """A job for several workers. This actor passes it to a worker group, and passes the events back."""
    queue, report = config["job"].queue, _reporter(config["objective"])
    ray.get(queue.submit.remote(config["job"]))
    while (event := ray.get(queue.receive.remote())) is not None:
        report(event)
