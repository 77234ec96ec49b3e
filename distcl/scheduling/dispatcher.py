"""Decides which job runs next, so that a state that several experiments pass through is trained once.

All of this happens in the driver. Workers need no locks, and never hold a GPU while they wait.
"""

import math
import time
from collections.abc import Callable

from distcl.errors import InputError, StorageError
from distcl.metrics import Progress, Scores
from distcl.scheduling.events import Event, Failure, Started
from distcl.scheduling.job import Job
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore

MAX_WORKERS_LOST = 3
"""A run fails after losing this many workers without getting further, since it is probably what kills them."""


class StateIndex:
    """Which keys a folder has a state and scores for. The driver updates it, to avoid listing the folder again."""

    def __init__(self, folder: Folder) -> None:
        self.store = StateStore(folder)
        self.store.drop_stale_progress()
        self.stored, self.scored = self.store.stored_keys(), self.store.scored_keys()

    def depth(self, keys: list[str]) -> int:
        """How many tasks a job with these keys can skip."""
        return next((task for task in range(len(keys), 0, -1) if keys[task - 1] in self.stored), 0)


class Dispatcher:
    def __init__(self, planner: Planner, watch: Callable[[], None] = lambda: None) -> None:
        self.planner, self.watch = planner, watch
        self.running: dict[str, ScheduledRun] = {}
        self._indexes: dict[str, StateIndex] = {}
        self._diverged: dict[str, Failure] = {}
        self._devices: dict[str, float] = {}
        self._counted_until: dict[str, float] = {}
        self._update()

    def next_run(self) -> ScheduledRun | None:
        """A run that can start now: no running job is about to train its next state."""
        while True:
            blocked = False
            claimed = self._keys_in_training()
            for run in self.planner.runs:
                if run.needs_job:
                    if claimed.isdisjoint(self._untrained_keys(run)[:1]):
                        return run
                    blocked = True
            if blocked or not self.planner.add_runs():
                return None
            self._update()

    def startable(self) -> int:
        """How many more jobs could run side by side now."""
        claimed = self._keys_in_training()
        return (
            len({key for run in self.planner.runs if run.needs_job for key in self._untrained_keys(run)[:1]} - claimed)
            or 1
        )

    def start(self, run: ScheduledRun, devices: float = 1) -> Job:
        """`devices` is how many GPUs the job will hold, or without any how many cores."""
        run.job = Job(run.name, run.experiment, run.folder, run.target, run.keeps_result, run.start_by)
        self.running[run.name], self._devices[run.name] = run, devices
        return run.job

    def notify(self, name: str, event: Event) -> None:
        run = self.running[name]
        if isinstance(event, Progress):
            run.progress = event
            if (event.task, event.step) > run.furthest:
                run.furthest, run.workers_lost = (event.task, event.step), 0
            return self.watch()
        self._count_usage(run, event)
        if isinstance(event, Started):
            run.started, run.start_by = event, math.inf
        elif isinstance(event, Scores):
            key, index = run.experiment.keys[event.tasks - 1], self._index(run)
            index.stored.add(key)
            index.scored.add(key)
            run.scores, run.progress = max(run.scores, event, key=lambda scores: scores.tasks), None
        else:
            self._fail(run, event)
        self._update()

    def end(self, name: str) -> None:
        run = self.running.pop(name)
        run.job = run.progress = None
        self._counted_until.pop(name, None)
        self._update()

    def _count_usage(self, run: ScheduledRun, event: Event) -> None:
        """A job counts from its first event, so the time that it waited for a worker is free."""
        now, usage = time.monotonic(), self.planner.usage
        usage.hours += self._devices[run.name] * (now - self._counted_until.get(run.name, now)) / 3600
        self._counted_until[run.name] = now
        usage.tasks += isinstance(event, Scores) and event.tasks > run.scores.tasks

    def _fail(self, run: ScheduledRun, failure: Failure) -> None:
        if failure.kind == "input":
            raise InputError(failure.reason)
        if failure.kind == "storage":
            raise StorageError(failure.reason)
        if run.failure is not None:
            return
        index = self._index(run)
        if failure.kind == "lost":
            run.workers_lost += 1
            if run.workers_lost >= MAX_WORKERS_LOST:
                reason = f"It lost its worker {MAX_WORKERS_LOST} times at one point; it may need more memory."
                run.failure = Failure("lost", f"{reason} {failure.reason}")
            return
        run.failure = failure
        if failure.kind == "diverged" and (ahead := self._untrained_keys(run)):
            self._diverged[ahead[0]] = failure
            index.store.drop(ahead[0], progress=True)

    def _index(self, run: ScheduledRun) -> StateIndex:
        if run.folder.location not in self._indexes:
            self._indexes[run.folder.location] = StateIndex(run.folder)
        return self._indexes[run.folder.location]

    def _untrained_keys(self, run: ScheduledRun) -> list[str]:
        """The keys of the states that this run has yet to train."""
        keys = run.job.keys if run.job else run.experiment.keys[: run.target]
        return keys[self._index(run).depth(keys) :]

    def _keys_in_training(self) -> set[str]:
        return {key for run in self.running.values() for key in self._untrained_keys(run)}

    def _update(self) -> None:
        """Brings the runs, the planner and the stored states into line after any change."""
        self._catch_up()
        self.planner.review()
        while self._catch_up():
            self.planner.review()
        self._drop_unneeded_states()
        self.watch()

    def _catch_up(self) -> bool:
        """Gives each waiting run the scores that earlier launches or other runs have already stored for it."""
        changed = False
        for run in self.planner.runs:
            if run.job or run.failure or run.done:
                continue
            index, keys = self._index(run), run.experiment.keys[: run.tasks]
            known = index.scored & index.stored if run.keeps_result else index.scored
            key = next((key for key in reversed(keys[run.scores.tasks :]) if key in known), None)
            if key and (scores := index.store.scores(key)):
                run.scores, changed = scores, True
            if not run.done and (failure := self._diverged.get(keys[run.scores.tasks])):
                run.failure, changed = failure, True
        return changed

    def _drop_unneeded_states(self) -> None:
        needed = self.planner.pinned_states()
        for run in self.planner.runs:
            diverged = run.failure is not None and run.failure.kind == "diverged"
            if run.job or not (diverged or (run.done and not run.keeps_result)):
                keys = run.job.keys if run.job else run.experiment.keys[: run.tasks]
                depth = self._index(run).depth(keys)
                needed.update(keys[depth - 1 : depth] if depth else [])
        for index in self._indexes.values():
            for key in index.stored - needed:
                index.store.drop(key)
            index.stored &= needed
