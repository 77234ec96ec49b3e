"""What `distcl submit` needs of a place that runs jobs."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from distcl.errors import DistclError
from distcl.launch.bundle import Bundle
from distcl.launch.entry import RESULT_MARK

POLL_SECONDS = 2
POLLS_MISSED = 5


class Snapshot(NamedTuple):
    log: str
    """All of it so far."""
    ending: str | None
    """How the job ended, if it has."""


class Backend(ABC):
    @abstractmethod
    def commands(self, bundle: Bundle) -> list[list[str]]:
        """What `start` does, as commands."""

    @abstractmethod
    def start(self, bundle: Bundle) -> str:
        """Gives the job's name."""

    @abstractmethod
    def poll(self, job: str) -> Snapshot: ...

    @abstractmethod
    def stop(self, job: str) -> None: ...

    def close(self) -> None:  # noqa: B027
        pass

    def follow(self, job: str, show: Callable[[str], None]) -> tuple[int, str]:
        """Shows the job's progress from its start, and gives its exit status and its output."""
        shown, snapshot = 0, self.poll(job)
        while True:
            lines = snapshot.log.split("\n")
            lines = lines if snapshot.ending else lines[:-1]  # the last may be half written
            for line in lines[shown:]:
                if line and not line.startswith(RESULT_MARK):
                    show(line)
            shown = max(shown, len(lines))
            # A requeued job has an earlier result too, so only a finished job's last one counts.
            results = [json.loads(line.removeprefix(RESULT_MARK)) for line in lines if line.startswith(RESULT_MARK)]
            if snapshot.ending and results:
                return results[-1]["status"], results[-1]["output"]
            if snapshot.ending:
                raise DistclError(f"The job {job} ended without a result: {snapshot.ending}")
            snapshot = self._poll_again(job)

    def _poll_again(self, job: str) -> Snapshot:
        for _ in range(POLLS_MISSED):
            time.sleep(POLL_SECONDS)
            try:
                return self.poll(job)
            except DistclError as error:
                cause = error
        raise DistclError(f"Lost contact with the job, which may still be running. Try --attach {job}. {cause}")
