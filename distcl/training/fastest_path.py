"""Chooses among the fast paths that are set to auto, on a GPU, by timing a few of the run's own steps in each.

All paths give the same result but for rounding, so the timed steps count as training.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

import torch

from distcl.config.keys import UNTIL_TIMED
from distcl.hashing import digest
from distcl.kernels.graphed_step import WARM_UP_STEPS
from distcl.methods.task import Phase
from distcl.plugins.registry import BUILT_IN
from distcl.training.task_context import TaskContext

UNTIMED_STEPS = WARM_UP_STEPS + 2
"""In these a graph is recorded and checked."""
TIMED_STEPS = 5
LEAST_HOST_SHARE = 0.7
"""A graph saves only the host's time, and its check needs a step's memory twice."""
LEAST_SECONDS_TO_COMPILE = 240
"""Compiling takes up to a minute, and saves about a quarter of each step."""

Choice = frozenset[str]
"""The settings that differ from UNTIL_TIMED."""


class Timing(NamedTuple):
    launching: float
    whole: float


_timings: dict[str, dict[Choice, Timing]] = defaultdict(dict)
"""Kept for the process, so that later tasks and trials of one network are not timed again."""


def can_be_graphed(task: TaskContext, phase: Phase) -> bool:
    return task.group.device.type == "cuda" and task.group.size == 1 and task.method.capturable and not phase.after_step


class PathChooser:
    """For one phase."""

    def __init__(self, task: TaskContext, phase: Phase) -> None:
        self.task, self.phase, self._path, self._steps = task, phase, Choice(), list[Timing]()
        self._use(self._path)
        settings = task.settings
        step = settings.method.name, settings.model.model_dump(), settings.images.size, phase.name, task.number > 1
        train = settings.train.model_dump(include={"batch_size", "precision", "optimizer", *UNTIL_TIMED})
        self.timings = _timings[digest(step, train, sorted(task.paths_to_time))]
        self.is_choosing = bool(task.paths_to_time) and task.group.device.type == "cuda" and task.group.size == 1

    def move_on(self) -> bool:
        """Sets the task's fast paths for the next step, and returns whether they have changed."""
        if not self.is_choosing:
            return False
        path = self._next_path()
        self.is_choosing = path not in self.timings
        if path == self._path:
            return False
        self._path, self._steps = path, []
        self._use(path)
        return True

    @contextmanager
    def timing(self) -> Iterator[None]:
        if not self.is_choosing:
            yield
            return
        torch.cuda.synchronize()
        started = time.perf_counter()
        yield
        launched = time.perf_counter()
        torch.cuda.synchronize()
        self._steps.append(Timing(launched - started, time.perf_counter() - started))
        if len(self._steps) == UNTIMED_STEPS + TIMED_STEPS and self._path <= self.task.paths_to_time:
            self.timings[self._path] = Timing(*map(median, zip(*self._steps[UNTIMED_STEPS:], strict=True)))

    def _use(self, path: Choice) -> None:
        self.task.set_paths({name: UNTIL_TIMED[name] != (name in path) for name in self.task.paths_to_time})

    def _next_path(self) -> Choice:
        """One that has yet to be timed, or else the fastest. Each change is tried on top of the best so far."""
        best = Choice()
        for name in UNTIL_TIMED:
            if best in self.timings and name in self.task.paths_to_time and self._may_pay(name, self.timings[best]):
                if (changed := best | {name}) not in self.timings:
                    return changed
                best = min(best, changed, key=lambda path: self.timings[path].whole)
        return best

    def _may_pay(self, name: str, timing: Timing) -> bool:
        task = self.task
        if name == "cuda_graphs":
            # A graph would silently keep whatever a user's Python code computed in the recorded step.
            is_safe = task.settings.method.name in BUILT_IN or "capturable" in vars(type(task.method))
            return is_safe and can_be_graphed(task, self.phase) and timing.launching >= LEAST_HOST_SHARE * timing.whole
        if name == "compile" and timing.whole * self.phase.steps * len(task.stream.tasks) < LEAST_SECONDS_TO_COMPILE:
            return False
        return not task.method.backbone.frozen
