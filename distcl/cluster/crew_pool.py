"""Keeps as many crews as there is work and room for."""

import time
from pathlib import Path

import ray

from distcl.cluster.compute import Allocation
from distcl.cluster.crew import Crew, end_controllers
from distcl.errors import DistclError

IDLE_SECONDS = 30
"""An idle crew is then dismissed, so that an autoscaler can remove its nodes."""
FAILED_STARTS = 3
CLOSING_SECONDS = 15


class CrewPool:
    def __init__(self, allocation: Allocation, scratch: Path, embedded: bool) -> None:
        self.allocation, self.scratch, self.embedded = allocation, scratch, embedded
        self.crews: list[Crew] = []
        self._leaving: list[Crew] = []
        self._failed_starts = 0

    def acquire(self, wanted: int) -> Crew | None:
        """A crew that can start now. Until there are `wanted`, more are requested, which an autoscaler sees."""
        for crew in self.crews:
            if crew.idle_since is not None and crew.staffed and crew.thread.is_alive():
                crew.idle_since, self._failed_starts = None, 0
                return crew
        while len(self.crews) < wanted:
            self.crews.append(Crew(self.allocation, self.scratch, self.embedded))
        return None

    def release(self, crew: Crew, healthy: bool) -> None:
        crew.idle_since = time.monotonic()
        if not healthy:
            ray.kill(crew.mailbox)  # workers that still run fail at their next event
            self._retire(crew)

    def tidy(self, work_waits: bool) -> None:
        for crew in [crew for crew in self.crews if crew.idle_since is not None]:
            if not crew.thread.is_alive():
                self.crews.remove(crew)
                self._failed_starts += not crew.staffed
                if self._failed_starts >= FAILED_STARTS:
                    raise DistclError(f"Ray Train cannot start its workers: {crew.error}")
            elif work_waits:
                crew.idle_since = time.monotonic()
            elif crew.staffed and time.monotonic() - (crew.idle_since or 0) > IDLE_SECONDS:
                self._dismiss(crew)

    def dismiss_all(self) -> None:
        """Lets Ray Train wind up the staffed crews itself."""
        dismissed = [crew for crew in self.crews if crew.staffed]
        for crew in dismissed:
            self._dismiss(crew)
        for crew in dismissed:
            crew.thread.join(timeout=CLOSING_SECONDS)

    def close(self) -> None:
        """No crew's thread may outlast this: Ray exits a process that is still waiting on it at its shutdown."""
        deadline = time.monotonic() + CLOSING_SECONDS
        for crew in self.crews + self._leaving:
            while crew.thread.is_alive() and time.monotonic() < deadline:
                end_controllers()  # repeated, because a thread may not have made its controller yet
                crew.thread.join(timeout=0.2)

    def _dismiss(self, crew: Crew) -> None:
        crew.dismiss()
        self._retire(crew)

    def _retire(self, crew: Crew) -> None:
        self.crews.remove(crew)
        self._leaving = [each for each in self._leaving if each.thread.is_alive()] + [crew]
