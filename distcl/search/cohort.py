"""Trials that compete with each other under pruning."""

import math
from collections.abc import Collection
from functools import partial

from distcl.errors import InputError
from distcl.search.halving import plan_rungs, projected_objective, targets
from distcl.search.options import SearchOptions
from distcl.training.dispatch import Work


class Cohort:
    def __init__(self, works: list[Work], options: SearchOptions) -> None:
        self.tasks = works[0].tasks
        if any(work.tasks != self.tasks for work in works):
            raise InputError("--prune compares trials task by task, so all must have the same number of tasks.")
        # Points that differ only in settings that never act are one training, and take one place.
        twins: dict[str, list[Work]] = {}
        for work in works:
            twins.setdefault(work.course.keys[self.tasks - 1], []).append(work)
        self.contenders = list(twins.values())
        chains = [each[0].course.keys[: self.tasks] for each in self.contenders]
        self.rungs = plan_rungs(chains, math.floor(options.prune_budget * len(works) * self.tasks))
        self.merit = partial(projected_objective, tasks=self.tasks, objective=options.objective)
        self.pruned: list[Work] = []
        self.steer(set(works))

    def steer(self, active: Collection[Work]) -> None:
        """Set how far each may go. None is pruned until the end, so that a failure's place can be filled."""
        groups = [[work for work in each if work in active and work.failure is None] for each in self.contenders]
        groups = [group for group in groups if group]
        matrices = [max((work.scores.matrix for work in group), key=len) for group in groups]
        for group, until in zip(groups, targets(matrices, self.rungs, self.tasks, self.merit), strict=True):
            for work in group:
                work.until = until
        works = [work for group in groups for work in group]
        settled = all(work.scores.tasks >= work.until and work.job is None for work in works)
        self.pruned = [work for work in works if settled and not work.done]

    def trainings_left(self) -> int:
        """At most, if nothing fails."""
        works = [each[0] for each in self.contenders if each[0].failure is None]
        total = 0
        for task in range(1, self.tasks + 1):
            places = min([len(works), *(rung.survivors for rung in self.rungs if rung.task < task)])
            places -= sum(work.scores.tasks >= task for work in works)
            total += min(
                max(0, places),
                len({work.course.keys[task - 1] for work in works if work.scores.tasks < task}),
            )
        return total
