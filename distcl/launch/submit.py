"""Starts a job on a cluster and follows its log. A backend is a provider, or the URL of a Ray Jobs API."""

import json
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from distcl.config.shipped import DEFAULT_WAIT_MINUTES
from distcl.errors import DistclError
from distcl.launch.bundle import RESULT_MARK, Bundle

POLL_SECONDS = 2
POLLS_MISSED = 5
REPEAT_SECONDS = 300
SILENT_SECONDS = 5
"""A job that is queued for less than this is not reported as waiting."""


class Snapshot(NamedTuple):
    log: str
    """The whole log so far."""
    ending: str | None
    """How the job ended, if it has."""
    activity: str = ""
    """What the scheduler is doing or failing to do for the job."""
    queued: bool = False
    """Whether the job has yet to begin. Once it has, its driver does the waiting for nodes."""


class Result(NamedTuple):
    status: int
    output: str


class Running(NamedTuple):
    """A machine, pod or job."""

    name: str
    kind: str
    state: str
    owner: str | None = None
    ends: float | None = None
    """When its limit ends it, in seconds since 1970."""


def last_result(log: str) -> Result | None:
    """The last whole result line of the log. A requeued job has several."""
    lines = [line for line in log.split("\n")[:-1] if line.startswith(RESULT_MARK)]
    return Result(**json.loads(lines[-1].removeprefix(RESULT_MARK))) if lines else None


class Backend(ABC):
    queue_minutes: float = DEFAULT_WAIT_MINUTES
    """How long a job may stay queued, unless the user says otherwise."""

    @abstractmethod
    def commands(self, bundle: Bundle) -> list[list[str]]:
        """The shell commands that amount to `start`, for a dry run."""

    @abstractmethod
    def start(self, bundle: Bundle) -> str:
        """Submits the bundle, and returns the job's name."""

    @abstractmethod
    def poll(self, job: str) -> Snapshot: ...

    @abstractmethod
    def stop(self, job: str) -> None: ...

    @abstractmethod
    def running(self) -> list[Running]: ...

    def down_after_job(self) -> None:  # noqa: B027
        """Ends the cluster for `submit --down`. There is nothing to do if its nodes end with their job."""

    def close(self) -> None:  # noqa: B027
        pass

    def follow(self, job: str, show: Callable[[str], None], minutes: float) -> Result:
        """Shows the job's progress from its start, and stops a job that stays queued for `minutes`."""
        snapshot, limit = self.poll(job), f" up to {minutes:g} min" if minutes < math.inf else ""
        shown: list[str] = []
        said, said_at, queued_since = "", -math.inf, time.monotonic()
        while True:
            log = f"{snapshot.log}\n" if snapshot.ending else snapshot.log
            shown = _show_new_lines(log, shown, show)
            if snapshot.ending:
                if result := last_result(log):
                    return result
                raise DistclError(f"The job {job} ended without a result: {snapshot.ending}")
            now = time.monotonic()
            queued_since = queued_since if snapshot.queued else now
            if now - queued_since > 60 * minutes:
                self.stop(job)
                raise DistclError(
                    f"The job {job} had not begun after {minutes:g} min, so it was stopped. {snapshot.activity} "
                    "--wait-minutes waits longer."
                )
            text = f"Waiting{limit} for the job to begin. " * snapshot.queued + snapshot.activity
            is_brief = snapshot.queued and now - queued_since < SILENT_SECONDS
            if text and not is_brief and (text != said or now - said_at > REPEAT_SECONDS):
                show(text)
                said, said_at = text, now
            snapshot = self._poll_again(job)

    def _poll_again(self, job: str) -> Snapshot:
        for _ in range(POLLS_MISSED):
            time.sleep(POLL_SECONDS)
            try:
                return self.poll(job)
            except DistclError as error:
                cause = error
        raise DistclError(f"Lost contact with the job, which may still be running. Try --attach {job}. {cause}")


def _show_new_lines(log: str, shown: list[str], show: Callable[[str], None]) -> list[str]:
    """Returns the lines that have now been shown. A job that is started again may begin a new log."""
    lines = [line for line in log.split("\n")[:-1] if line and not line.startswith(RESULT_MARK)]
    if lines == shown[: len(lines)]:
        return shown
    for line in lines[len(shown) :] if lines[: len(shown)] == shown else lines:
        show(line)
    return lines
