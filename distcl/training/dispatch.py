"""Decides which job runs next, so that a state that several courses pass through is trained once.

All of this happens in the driver. Workers need no locks, and never hold a GPU while they wait.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from distcl.errors import InputError, StorageError
from distcl.storage import Folder
from distcl.training.collectives import Group, local_device
from distcl.training.course import Course
from distcl.training.events import Event, Failure, Progress, Started
from distcl.training.job import Job, run_job
from distcl.training.metrics import Scores
from distcl.training.state_store import StateStore

MAX_LOSSES = 3
"""A job that loses its worker this often without getting further is itself the likely cause."""


@dataclass(eq=False)
class Work:
    """A course, and how far it should go and has gone."""

    name: str
    course: Course
    folder: Folder
    tasks: int
    """Where it ends."""
    until: int
    """How far it may go for now."""
    keeps_result: bool = True
    start_by: float = math.inf
    scores: Scores = field(default_factory=Scores)
    failure: Failure | None = None
    job: Job | None = None
    started: Started | None = None
    """Where its latest job really started."""
    progress: Progress | None = None
    furthest: tuple[int, int] = (0, 0)
    losses: int = 0

    @property
    def done(self) -> bool:
        return self.scores.tasks >= self.tasks

    @property
    def wanted(self) -> bool:
        waiting = self.job is None and self.failure is None
        return waiting and self.scores.tasks < self.until and time.time() <= self.start_by


def trainings_left(works: Iterable[Work]) -> int:
    """A state that several of them pass through counts once."""
    open_works = (work for work in works if work.failure is None)
    return len({key for work in open_works for key in work.course.keys[work.scores.tasks : work.tasks]})


class Planner:
    """The work to do. A search overrides the hooks to change it as results arrive."""

    def __init__(self, works: list[Work]) -> None:
        self.works = works

    def review(self) -> None:
        """Called after any work has changed."""

    def add_work(self) -> bool:
        """Called when resources would otherwise idle. Says whether it added any."""
        return False

    def pinned_states(self) -> set[str]:
        """States to keep for work that may be added later."""
        return set()

    def planned_trainings(self) -> int:
        """Task trainings still to come."""
        return trainings_left(self.works)


class _Shelf:
    """The driver's picture of one folder's states."""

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
        self.running: dict[str, Work] = {}
        self._shelves: dict[str, _Shelf] = {}
        self._diverged: dict[str, Failure] = {}
        self._settle()

    def next_work(self) -> Work | None:
        """The work that could start now, if any."""
        while True:
            blocked = False
            claimed = self._claimed()
            for work in self.planner.works:
                if work.wanted:
                    if claimed.isdisjoint(self._ahead(work)[:1]):
                        return work
                    blocked = True
            if blocked or not self.planner.add_work():
                return None
            self._settle()

    def startable(self) -> int:
        """How many more jobs could run side by side now."""
        claimed = self._claimed()
        return len({key for work in self.planner.works if work.wanted for key in self._ahead(work)[:1]} - claimed) or 1

    def start(self, work: Work) -> Job:
        work.job = Job(work.name, work.course, work.folder, work.until, work.keeps_result, work.start_by)
        self.running[work.name] = work
        return work.job

    def notify(self, name: str, event: Event) -> None:
        work = self.running[name]
        if isinstance(event, Progress):
            work.progress = event
            if (event.task, event.step) > work.furthest:
                work.furthest, work.losses = (event.task, event.step), 0
            return self.watch()
        if isinstance(event, Started):
            work.started, work.start_by = event, math.inf
        elif isinstance(event, Scores):
            key, shelf = work.course.keys[event.tasks - 1], self._shelf(work)
            shelf.stored.add(key)
            shelf.scored.add(key)
            work.scores, work.progress = max(work.scores, event, key=lambda scores: scores.tasks), None
        else:
            self._fail(work, event)
        self._settle()

    def end(self, name: str) -> None:
        work = self.running.pop(name)
        work.job = work.progress = None
        self._settle()

    def _fail(self, work: Work, failure: Failure) -> None:
        if failure.kind == "input":
            raise InputError(failure.reason)
        if failure.kind == "storage":
            raise StorageError(failure.reason)
        if work.failure is not None:
            return
        shelf = self._shelf(work)
        if failure.kind == "lost":
            work.losses += 1
            if work.losses >= MAX_LOSSES:
                reason = f"It lost its worker {MAX_LOSSES} times at one point; it may need more memory."
                work.failure = Failure("lost", f"{reason} {failure.reason}")
            return
        work.failure = failure
        if failure.kind == "diverged" and (ahead := self._ahead(work)):
            self._diverged[ahead[0]] = failure
            shelf.store.drop(ahead[0], progress=True)

    def _shelf(self, work: Work) -> _Shelf:
        if work.folder.location not in self._shelves:
            self._shelves[work.folder.location] = _Shelf(work.folder)
        return self._shelves[work.folder.location]

    def _ahead(self, work: Work) -> list[str]:
        """The states that its job has yet to train."""
        keys = work.job.keys if work.job else work.course.keys[: work.until]
        return keys[self._shelf(work).depth(keys) :]

    def _claimed(self) -> set[str]:
        return {key for work in self.running.values() for key in self._ahead(work)}

    def _settle(self) -> None:
        self._catch_up()
        self.planner.review()
        while self._catch_up():
            self.planner.review()
        self._drop_unneeded_states()
        self.watch()

    def _catch_up(self) -> bool:
        """Credit idle work with what earlier launches or other work have trained."""
        changed = False
        for work in self.planner.works:
            if work.job or work.failure or work.done:
                continue
            shelf, keys = self._shelf(work), work.course.keys[: work.tasks]
            known = shelf.scored & shelf.stored if work.keeps_result else shelf.scored
            key = next((key for key in reversed(keys[work.scores.tasks :]) if key in known), None)
            if key and (scores := shelf.store.scores(key)):
                work.scores, changed = scores, True
            if not work.done and (failure := self._diverged.get(keys[work.scores.tasks])):
                work.failure, changed = failure, True
        return changed

    def _drop_unneeded_states(self) -> None:
        needed = self.planner.pinned_states()
        for work in self.planner.works:
            diverged = work.failure is not None and work.failure.kind == "diverged"
            if work.job or not (diverged or (work.done and not work.keeps_result)):
                keys = work.job.keys if work.job else work.course.keys[: work.tasks]
                depth = self._shelf(work).depth(keys)
                needed.update(keys[depth - 1 : depth] if depth else [])
        for shelf in self._shelves.values():
            for key in shelf.stored - needed:
                shelf.store.drop(key)
            shelf.stored &= needed


def run_here(dispatcher: Dispatcher, use_gpu: bool = True) -> None:
    """Carry out all work in this process, one job after another."""
    group = Group(local_device(use_gpu))
    while work := dispatcher.next_work():
        try:
            run_job(dispatcher.start(work), group, lambda event: dispatcher.notify(work.name, event))
        except Exception as error:
            dispatcher.notify(work.name, Failure.of(error))
        dispatcher.end(work.name)
