"""The two functions that Ray Tune runs as trials."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.actor import ActorHandle

from distcl.metrics import OBJECTIVES, Objective, Progress, Scores
from distcl.scheduling.events import Event


@dataclass(frozen=True)
class QueueHandle:
    """Wraps a JobQueue's handle, which Tune would otherwise copy and print."""

    actor: ActorHandle | None

    def __deepcopy__(self, memo: object) -> "QueueHandle":
        return self

    def __repr__(self) -> str:
        return "queue"


TrialConfig = dict[str, Any]
"""The searched settings under their own keys, beside `name`, `objective`, a SerializedJob and a QueueHandle."""


def _reporter(objective: Objective) -> Callable[[Event], None]:
    """Each report repeats the latest figures, since Tune shows a trial's last report as its result."""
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
    from distcl.distributed.collectives import Group, local_device

    report = _reporter(config["objective"])
    failure = config["job"].run(Group(local_device(bool(ray.get_gpu_ids()))), report)
    if failure is not None:
        report(failure)
        if failure.kind != "diverged":
            raise RuntimeError(failure.reason)  # a CUDA error spoils the process, so Tune must not reuse it


def train_on_worker_group(config: TrialConfig) -> None:
    """A job for several workers. This actor passes it to a worker group, and passes the events back."""
    queue, report = config["queue"].actor, _reporter(config["objective"])
    assert queue is not None
    ray.get(queue.submit.remote(config["job"]))
    while (event := ray.get(queue.receive.remote())) is not None:
        report(event)
