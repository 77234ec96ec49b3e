"""Runs the checks of `doctor` and `check`: in this process, or in another one within a time limit."""

import math
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext
from typing import Literal, Self

from distcl.config.keys import Values
from distcl.errors import FastPathError
from distcl.kernels.allocator import keep_freed_memory
from distcl.scheduling.events import Failure


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Values | None]
    """Returns what it found, or raises."""
    seconds: float | None = None
    """Roughly how long it takes. With less time left it is skipped. None: it is required, and fails instead."""
    facts: Values = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    reason: str | None
    facts: Values
    seconds: float = 0


def attempt(check: Check) -> tuple[Finding, Exception | None]:
    """Runs a check in this process. Also returns the error that it raised, if any."""
    try:
        return Finding(check.name, "passed", None, check.facts | (check.run() or {})), None
    except Exception as error:
        return Finding(check.name, "failed", Failure.of(error).reason, check.facts), error


def forkserver(module: str) -> ForkServerContext:
    """Its processes are forked from one fresh process that has imported `module`, so they start at once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([module, "torch._dynamo"])
    return context


class CheckRunner:
    """Runs checks in another process, and replaces it after an error, since a bad kernel can crash or hang it."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.deadline, self.patience = time.monotonic() + seconds, seconds / 2
        self._worker: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker[0].kill()
            self._worker[0].join()
        self._worker = None

    def run(self, check: Check) -> Finding:
        started = time.monotonic()
        return replace(self._run(check, self.deadline - started), seconds=time.monotonic() - started)

    def _run(self, check: Check, left: float) -> Finding:
        late = Finding(check.name, "skipped" if check.seconds else "failed", "It needs more --minutes.", check.facts)
        if left <= (check.seconds or 0):
            return late
        process, connection = self._worker = self._worker or _start()
        try:
            connection.send(check)
            wait = left if check.seconds else min(left, self.patience)  # so that one that hangs leaves time
            if not connection.poll(None if wait == math.inf else wait):
                self.close()
                return late
            finding, is_sound = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            reason = f"It crashed its process, with exit status {process.exitcode}."
            finding, is_sound = Finding(check.name, "failed", reason, check.facts), False
        if not is_sound:
            self.close()
        return finding


def _start() -> tuple[multiprocessing.process.BaseProcess, Connection]:
    context = forkserver("distcl.checks.doctor.steps")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,))
    process.start()
    theirs.close()
    return process, ours


def _serve(connection: Connection) -> None:
    keep_freed_memory()
    # Otherwise libraries make named locks, which Python reports as leaked when this process is killed.
    multiprocessing.set_start_method("fork", force=True)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if not os.environ.get("DISTCL_DEBUG"):  # torch's advice would bury the findings
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    while True:
        finding, error = attempt(connection.recv())
        connection.send((finding, isinstance(error, FastPathError | None)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
