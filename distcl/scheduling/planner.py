"""What is to be trained: the scheduled runs, and the planner that adds and limits them."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from distcl.metrics import Progress, Scores
from distcl.scheduling.events import Failure, Started
from distcl.scheduling.job import Job
from distcl.store.folder import Folder
from distcl.store.usage import Usage
from distcl.training.experiment import Experiment


@dataclass(eq=False)
class ScheduledRun:
    """An experiment in the queue, with how far it should go and how far it has come."""

    name: str
    experiment: Experiment
    folder: Folder
    tasks: int
    """How many tasks it has learnt when it is done."""
    until: int
    """How many tasks it may learn for now. Pruning keeps this below `tasks`."""
    keeps_result: bool = True
    """Whether its last state must stay stored. A trial needs only its scores."""
    limit: float = math.inf
    """How many tasks a budget pays for. A job ends at the lower of this and `until`."""
    start_by: float = math.inf
    """If it has not started by this time, it is left for a later launch."""
    scores: Scores = field(default_factory=Scores)
    failure: Failure | None = None
    job: Job | None = None
    """The job that is training it now."""
    started: Started | None = None
    """The device and nodes of its latest job."""
    progress: Progress | None = None
    furthest: tuple[int, int] = (0, 0)
    """The latest (task, step) that any of its jobs has reached."""
    workers_lost: int = 0
    """How often it has lost a worker since `furthest` last advanced."""

    @property
    def done(self) -> bool:
        return self.scores.tasks >= self.tasks

    @property
    def target(self) -> int:
        return int(min(self.until, self.limit))

    @property
    def needs_job(self) -> bool:
        waiting = self.job is None and self.failure is None
        return waiting and self.scores.tasks < self.target and time.time() <= self.start_by


def trainings_left(runs: Iterable[ScheduledRun]) -> int:
    """Counts the tasks still to train. A state that several runs share counts once."""
    alive = (run for run in runs if run.failure is None)
    return len({key for run in alive for key in run.experiment.keys[run.scores.tasks : run.tasks]})


class Planner:
    """A fixed list of runs. A search overrides the hooks to change the list as results arrive."""

    def __init__(self, runs: list[ScheduledRun]) -> None:
        self.runs, self.usage = runs, Usage()

    def review(self) -> None:
        """Called after any run has changed."""

    def add_runs(self) -> bool:
        """Called when a worker would otherwise be idle. Returns whether it added any."""
        return False

    def pinned_states(self) -> set[str]:
        """Keys of the states to keep for runs that may be added later."""
        return set()

    def planned_trainings(self) -> int:
        """Task trainings still to come."""
        return trainings_left(self.runs)
