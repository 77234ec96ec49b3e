"""The two functions that Ray Tune runs as trials."""

import pickle
from typing import Any

import ray
from ray import tune

from distcl.training.events import Event


def _report(event: Event) -> None:
    tune.report({"event": pickle.dumps(event)})  # Tune would flatten anything but bytes


def train_here(config: dict[str, Any]) -> None:
    """A one-worker job, on an actor that Tune reuses."""
    from distcl.training.collectives import Group, local_device

    failure = config["parcel"].run(Group(local_device(bool(ray.get_gpu_ids()))), _report)
    if failure is not None:
        _report(failure)
        if failure.kind != "diverged":
            raise RuntimeError(failure.reason)  # a CUDA error spoils the process, so Tune must not reuse it


def train_on_crew(config: dict[str, Any]) -> None:
    """A job for several workers. This actor only relays."""
    mailbox = config["mailbox"][0]
    ray.get(mailbox.submit.remote(config["parcel"]))
    while (event := ray.get(mailbox.receive.remote())) is not None:
        _report(event)
