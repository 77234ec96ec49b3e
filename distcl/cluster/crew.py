"""A crew is a TorchTrainer whose DDP workers take one job after another, so only the first pays for their start.

The driver owns it. Its controller is thus on the head node, and its CPUs and GPUs are freed with the driver.
"""

import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray._private import state
from ray._private.worker import global_worker
from ray.train import FailureConfig, RunConfig, ScalingConfig, get_context
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distcl.cluster.compute import Allocation
from distcl.cluster.mailbox import Mailbox
from distcl.training.collectives import Group, local_device
from distcl.training.events import Failure


class Crew:
    def __init__(self, allocation: Allocation, scratch: Path, embedded: bool) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor_class: Any = ray.remote(Mailbox)
        self.mailbox = actor_class.options(num_cpus=0, scheduling_strategy=here).remote(allocation.workers)
        self.idle_since: float | None = time.monotonic()
        self.error: Exception | None = None
        self._staffed = self.mailbox.wait_for_workers.remote()
        name = uuid.uuid4().hex
        trainer = TorchTrainer(
            _serve,
            train_loop_config={"mailbox": self.mailbox, "use_gpu": bool(allocation.gpus)},
            torch_config=_Rendezvous(file=str(scratch / f"{name}.store") if embedded else None),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=allocation.resources,
            ),
            # The dispatcher retries, with a new crew, from the stored states.
            run_config=RunConfig(name=name, storage_path=str(scratch), failure_config=FailureConfig(max_failures=0)),
        )
        self.thread = threading.Thread(target=self._fit, args=(trainer,), daemon=True)
        self.thread.start()

    def _fit(self, trainer: TorchTrainer) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self.error = error
            if ray.is_initialized():
                with suppress(ray.exceptions.RayError):
                    self.mailbox.post.remote(Failure("lost", "A worker's process or machine went away."), None)

    @property
    def staffed(self) -> bool:
        return bool(ray.wait([self._staffed], timeout=0)[0])

    def dismiss(self) -> None:
        """Workers end after their job, or as soon as they start."""
        self.mailbox.submit.remote(None)


def end_controllers() -> None:
    """Ends every crew of this driver, staffed or not. Ray Train gives no handle on a run, hence the search."""
    driver: Any = global_worker
    for actor in state.actors(job_id=driver.current_job_id).values():
        if actor["ActorClassName"] == "TrainController" and actor["State"] != "DEAD":
            driver.core_worker.kill_actor(ray.ActorID.from_hex(actor["ActorID"]), True)


def _serve(config: dict[str, Any]) -> None:
    mailbox = config["mailbox"]
    group = Group(local_device(config["use_gpu"]), distributed=True)
    while (parcel := ray.get(mailbox.take.remote(group.rank))) is not None:
        failure = parcel.run(group, lambda event: ray.get(mailbox.post.remote(event)))
        if failure is not None and failure.kind != "diverged":
            # The other ranks may be waiting in a collective. Raising makes Ray Train end them.
            ray.get(mailbox.post.remote(failure, None))
            raise RuntimeError(failure.reason)
        if group.rank == 0:
            ray.get(mailbox.post.remote(*([failure] if failure else []), None))


@dataclass
class _Rendezvous(TorchConfig):
    """Through a file on one machine, because torch's TCP store would listen on every interface."""

    file: str | None = None

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url = f"file://{backend_config.file}" if backend_config.file else worker_group.execute_single(0, _free_address)
        worker_group.execute(_join, url, backend_config.timeout_s)


def _free_address() -> str:
    from ray.train._internal.utils import get_address_and_port

    return "tcp://{}:{}".format(*get_address_and_port())


def _join(url: str, timeout_s: int) -> None:
    context = get_context()
    on_gpu = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(get_device())
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        url,
        timedelta(seconds=timeout_s),
        world_size=context.get_world_size(),
        rank=context.get_world_rank(),
    )
