"""Where jobs run. `cluster.executor` has the other implementation, on Ray."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch

from distcl.distributed.collectives import Group, local_device
from distcl.scheduling.dispatcher import Dispatcher
from distcl.scheduling.events import Failure
from distcl.scheduling.interruption import Stalled, interrupted_if_stalled
from distcl.scheduling.job import run_job
from distcl.scheduling.node_check import check_gpu


class Executor(Protocol):
    def execute(self, dispatcher: Dispatcher) -> None:
        """Runs the dispatcher's jobs and reports their events to it, until it has no job left."""


@dataclass(frozen=True)
class InProcessExecutor:
    """Runs one job after another in this process, without Ray."""

    use_gpu: bool
    threads: int | None = None
    """None keeps torch's current number."""

    def execute(self, dispatcher: Dispatcher) -> None:
        if self.threads:
            torch.set_num_threads(self.threads)
        if self.use_gpu:
            check_gpu()
        group = Group(local_device(self.use_gpu))
        devices = 1 if self.use_gpu else torch.get_num_threads()
        while run := dispatcher.next_run():
            try:
                with interrupted_if_stalled(dispatcher.stalls):
                    run_job(dispatcher.start(run, devices), group, partial(dispatcher.notify, run.name))
            except Stalled as stalled:
                dispatcher.notify(run.name, stalled.failure)
            except (Exception, SystemExit) as error:
                dispatcher.notify(run.name, Failure.of(error))
            dispatcher.end(run.name)
