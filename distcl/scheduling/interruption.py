"""Stops a job that hangs in the driver's own process, where there is no worker to kill."""

import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from distcl.errors import NOTES, innermost_place
from distcl.scheduling.events import Failure
from distcl.scheduling.stall_watch import StallWatch

LOOK_SECONDS = 0.2
GRACE_SECONDS = 30


class Stalled(BaseException):
    """Not an Exception, so that a method's own `except` lets it through."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@contextmanager
def interrupted_if_stalled(watch: StallWatch) -> Iterator[None]:
    """Raises Stalled at the place of the hang. That takes a Unix signal, and so the main thread.

    It uses SIGURG, which little else does, and which is ignored if it arrives late.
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
