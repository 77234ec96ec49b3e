"""Where jobs run: in this process, or on one Ray session that is started when first needed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import torch

from distcl.cluster.compute import Allocation, Compute, allocate, this_machine
from distcl.errors import InputError
from distcl.training.course import Course
from distcl.training.dispatch import Dispatcher, Planner, run_here

Watcher = Callable[[Planner], None]


def local_allocation(compute: Compute, single_job: bool) -> Allocation | None:
    """None for a cluster, whose resources are known only once it is joined."""
    return None if compute.address else allocate(compute, this_machine(), single_job)


def check_batch(course: Course, compute: Compute) -> None:
    size = course.recipe.settings.train.batch_size
    if size < compute.workers:
        raise InputError(f"train.batch_size is {size}, too few images to share among {compute.workers} workers.")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Leaves the caller's thread count and random generator as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


class Session:
    def __init__(self, compute: Compute, watch: Watcher | None = None) -> None:
        self.compute, self.watch = compute, watch or (lambda planner: None)
        self._stack = ExitStack()
        self._scratch: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def carry_out(self, planner: Planner, single_job: bool = False) -> None:
        dispatcher = Dispatcher(planner, lambda: self.watch(planner))
        if dispatcher.next_work() is None:
            return
        allocation = local_allocation(self.compute, single_job)
        if single_job and allocation and allocation.workers == 1:
            with torch_threads(allocation.threads if self.compute.cpus_per_worker else torch.get_num_threads()):
                return run_here(dispatcher, use_gpu=bool(allocation.gpus))
        if self._scratch is None:
            from distcl.cluster.runtime import ray_session

            self._scratch = self._stack.enter_context(ray_session(self.compute.address))
        from distcl.cluster.executor import execute

        execute(dispatcher, self.compute, self._scratch, single_job)
