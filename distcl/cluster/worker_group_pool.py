"""Starts and stops worker groups, so that there are as many as the waiting jobs need and the cluster can hold."""

import time
from pathlib import Path

from distcl.cluster.compute import Allocation
from distcl.cluster.ray_internals import kill_train_controllers
from distcl.cluster.worker_group import WorkerGroup
from distcl.errors import DistclError

IDLE_SECONDS = 30
"""A group that has been idle this long is stopped, so that an autoscaler can remove its nodes."""
FAILED_STARTS = 3
CLOSING_SECONDS = 15


class WorkerGroupPool:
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
