"""Where jobs run. `cluster.executor` has the other implementation, on Ray."""

import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Protocol

import torch

from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.errors import NOTES, innermost_place
from distcl.scheduling.dispatcher import Dispatcher
from distcl.scheduling.events import Failure
from distcl.scheduling.job import run_job
from distcl.scheduling.node_check import check_gpu
from distcl.scheduling.stall_watch import StallWatch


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


LOOK_SECONDS = 0.2
GRACE_SECONDS = 30


class Stalled(BaseException):
    """Not an Exception, so that a method's own `except` lets it through."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@contextmanager
def interrupted_if_stalled(watch: StallWatch) -> Iterator[None]:
    """Stops a job that hangs in this process, where there is no worker to kill, by raising Stalled at the hang.

    That takes a Unix signal, and so the main thread. Little else uses SIGURG, and it is ignored if it arrives late.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGURG"):
        yield
        return
    ended, failures = threading.Event(), list[Failure]()

    def keep_looking() -> None:
        while not (failures or ended.wait(LOOK_SECONDS)):
            failures.extend(watch.look().values())
        if failures:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            if not ended.wait(GRACE_SECONDS):  # native code, such as a wait for a GPU, does not answer signals
                NOTES.error(f"The run hangs and cannot be stopped, so the process ends. {failures[0].reason}")
                os._exit(1)

    def interrupt(number: int, frame: FrameType | None) -> None:
        if failures and not ended.is_set():
            place = innermost_place(reversed(list(traceback.walk_stack(frame))))
            raise Stalled(Failure("stalled", f"{failures[0].reason.rstrip('.')} ({place})."))

    before, thread = signal.signal(signal.SIGURG, interrupt), threading.Thread(target=keep_looking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        signal.signal(signal.SIGURG, before or signal.SIG_DFL)
