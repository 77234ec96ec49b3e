"""A worker group is one TorchTrainer whose DDP workers take one job after another, so they start only once.

The driver creates it, and not a Tune trial. Its controller therefore runs on the head node, and its CPUs and GPUs
are freed when the driver ends.
"""

import os
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import psutil
import ray
import torch
import torch.distributed as dist
from ray.actor import ActorHandle
from ray.train import FailureConfig, RunConfig, ScalingConfig, get_context
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distcl.cluster.compute import Allocation
from distcl.cluster.ray_internals import free_tcp_address, kill_train_controllers, skip_helper_actors
from distcl.cluster.trials import JobQueue, SerializedJob
from distcl.distributed.collectives import Group
from distcl.distributed.devices import gpu_fault, local_device
from distcl.errors import DistclError
from distcl.scheduling.events import Failure

IDLE_SECONDS = 30
"""A group that has been idle this long is stopped, so that an autoscaler can remove its nodes."""
FAILED_STARTS = 3
CLOSING_SECONDS = 15


class WorkerGroup:
    def __init__(self, allocation: Allocation, scratch: Path, embedded: bool) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor_class: Any = ray.remote(JobQueue)
        self.queue = queue = actor_class.options(num_cpus=0, scheduling_strategy=here).remote(allocation.workers)
        self.idle_since: float | None = time.monotonic()
        self.error: Exception | None = None
        self._ready = self.queue.wait_for_workers.remote()
        name = uuid.uuid4().hex
        trainer = TorchTrainer(
            lambda: _serve(queue, bool(allocation.gpus)),
            torch_config=_Rendezvous(file=str(scratch / f"{name}.store") if embedded else None),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=allocation.resources,
            ),
            # The dispatcher retries, with a new group, from the stored states.
            run_config=RunConfig(name=name, storage_path=str(scratch), failure_config=FailureConfig(max_failures=0)),
        )
        skip_helper_actors(trainer, has_state_api=not embedded)
        self.thread = threading.Thread(target=self._fit, args=(trainer,), daemon=True)
        self.thread.start()

    def _fit(self, trainer: TorchTrainer) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self.error = error
            if ray.is_initialized():
                with suppress(ray.exceptions.RayError):
                    self.queue.post.remote(Failure("lost", "A worker's process or machine went away."), None)

    @property
    def ready(self) -> bool:
        """Whether its workers have started."""
        return bool(ray.wait([self._ready], timeout=0)[0])

    def stop(self) -> None:
        """Asks the workers to exit once they have finished their current job."""
        self.queue.submit.remote(None)

    def kill(self) -> None:
        """Kills the workers of a group that has started, since one that hangs would keep its CPUs and GPU."""
        with suppress(ray.exceptions.RayError):
            for worker in ray.get(self._ready):
                ray.kill(worker)
        ray.kill(self.queue)


class WorkerGroupPool:
    """Starts and stops groups, so that there are as many as the waiting jobs need and the cluster can hold."""

    def __init__(self, allocation: Allocation, scratch: Path, embedded: bool) -> None:
        self.allocation, self.scratch, self.embedded = allocation, scratch, embedded
        self.groups: list[WorkerGroup] = []
        self._stopping: list[WorkerGroup] = []
        self._failed_starts = 0

    def acquire(self, wanted: int) -> WorkerGroup | None:
        """An idle group, if one is ready. Otherwise it starts more, up to `wanted`."""
        for group in self.groups:
            if group.idle_since is not None and group.ready and group.thread.is_alive():
                group.idle_since, self._failed_starts = None, 0
                return group
        while len(self.groups) < wanted:
            self.groups.append(WorkerGroup(self.allocation, self.scratch, self.embedded))
        return None

    def release(self, group: WorkerGroup, healthy: bool) -> None:
        group.idle_since = time.monotonic()
        if not healthy:
            group.kill()
            self._retire(group)

    def remove_idle(self, jobs_wait: bool) -> None:
        """Removes the groups that have died and, unless jobs are waiting, those that have been idle for long."""
        for group in [group for group in self.groups if group.idle_since is not None]:
            if not group.thread.is_alive():
                self.groups.remove(group)
                self._failed_starts += not group.ready
                if self._failed_starts >= FAILED_STARTS:
                    raise DistclError(f"Ray Train cannot start its workers: {group.error}")
            elif jobs_wait:
                group.idle_since = time.monotonic()
            elif group.ready and time.monotonic() - (group.idle_since or 0) > IDLE_SECONDS:
                self._stop(group)

    def stop_all(self) -> None:
        """Asks the started groups to exit, and waits for them."""
        stopped = [group for group in self.groups if group.ready]
        for group in stopped:
            self._stop(group)
        for group in stopped:
            group.thread.join(timeout=CLOSING_SECONDS)

    def close(self) -> None:
        """Kills the remaining groups. Ray exits the process if a thread still waits on it at its shutdown."""
        deadline = time.monotonic() + CLOSING_SECONDS
        for group in self.groups + self._stopping:
            while group.thread.is_alive() and time.monotonic() < deadline:
                kill_train_controllers()  # repeated, because a thread may not have made its controller yet
                group.thread.join(timeout=0.2)

    def _stop(self, group: WorkerGroup) -> None:
        group.stop()
        self._retire(group)

    def _retire(self, group: WorkerGroup) -> None:
        self.groups.remove(group)
        self._stopping = [each for each in self._stopping if each.thread.is_alive()] + [group]


def _serve(queue: ActorHandle, use_gpu: bool) -> None:
    """What each worker runs."""
    group = Group(local_device(use_gpu), distributed=True)
    ray.get(queue.join.remote(ray.get_runtime_context().current_actor))
    while job := cast("SerializedJob | None", ray.get(queue.take.remote(group.rank))):
        failure = job.run(group, lambda event: ray.get(queue.post.remote(event)))
        if failure is not None and failure.kind != "diverged":
            # The other ranks may be waiting in a collective. Raising makes Ray Train end them.
            ray.get(queue.post.remote(failure, None))
            raise RuntimeError(failure.reason)
        if group.rank == 0:
            ray.get(queue.post.remote(*([failure] if failure else []), None))


@dataclass
class _Rendezvous(TorchConfig):
    """How the workers find each other. On one machine they use a file, since a TCP store listens on every interface."""

    file: str | None = None

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url = (
            f"file://{backend_config.file}" if backend_config.file else worker_group.execute_single(0, free_tcp_address)
        )
        # With a faulty GPU they still meet, over gloo, so that the first job can report it.
        on_gpu = all(worker_group.execute(_take_gpu))
        worker_group.execute(_join, url, backend_config.timeout_s, on_gpu)


def _take_gpu() -> bool:
    if not (ray.get_gpu_ids() and torch.cuda.is_available()):
        return False
    torch.cuda.set_device(get_device())
    return gpu_fault() is None


def interface_with(address: str) -> str | None:
    """The network interface that has this IP address."""
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if any(each.address == address for each in own)), None)


def _join(url: str, timeout_s: int, on_gpu: bool) -> None:
    context = get_context()
    if interface := interface_with(ray.util.get_node_ip_address()):
        # gloo would go by the machine's name, which often stands for a loopback address.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if on_gpu:
        torch.cuda.set_device(get_device())  # the choice belongs to a thread
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        url,
        timedelta(seconds=timeout_s),
        world_size=context.get_world_size(),
        rank=context.get_world_rank(),
    )
