"""The two functions that Ray Tune runs as trials."""

import pickle
from dataclasses import dataclass
from typing import TypedDict

import ray
from ray import tune
from ray.actor import ActorHandle

from distcl.cluster.serialized_job import SerializedJob
from distcl.scheduling.events import Event


@dataclass(frozen=True)
class QueueHandle:
    """Wraps a JobQueue's handle, which Tune would otherwise copy and print."""

    actor: ActorHandle | None

    def __deepcopy__(self, memo: object) -> "QueueHandle":
        return self

    def __repr__(self) -> str:
        return "queue"


class TrialConfig(TypedDict):
    job: SerializedJob
    queue: QueueHandle


def _report(event: Event) -> None:
    tune.report({"event": pickle.dumps(event)})  # Tune would flatten anything but bytes


def train_here(config: TrialConfig) -> None:
    """A one-worker job, on an actor that Tune reuses."""
    from distcl.distributed.collectives import Group, local_device

    failure = config["job"].run(Group(local_device(bool(ray.get_gpu_ids()))), _report)
    if failure is not None:
        _report(failure)
        if failure.kind != "diverged":
            raise RuntimeError(failure.reason)  # a CUDA error spoils the process, so Tune must not reuse it


def train_on_worker_group(config: TrialConfig) -> None:
    """A job for several workers. This actor passes it to a worker group, and passes the events back."""
    queue = config["queue"].actor
    assert queue is not None
    ray.get(queue.submit.remote(config["job"]))
    while (event := ray.get(queue.receive.remote())) is not None:
        _report(event)
