"""Trials that compete with each other under pruning."""

import math
from collections.abc import Collection
from functools import partial

from distcl.scheduling.planner import ScheduledRun, is_settled
from distcl.search.halving import plan_rungs, projected_objective, targets
from distcl.search.options import SearchOptions


class Bracket:
    def __init__(self, runs: list[ScheduledRun], options: SearchOptions) -> None:
        self.tasks = runs[0].tasks
        # Points that differ only in settings that never act are one training, and take one place.
        by_final_state: dict[str, list[ScheduledRun]] = {}
        for run in runs:
            by_final_state.setdefault(run.final_key, []).append(run)
        self.contenders = list(by_final_state.values())
        chains = [each[0].experiment.keys[: self.tasks] for each in self.contenders]
        self.rungs = plan_rungs(chains, math.floor(options.prune_budget * len(runs) * self.tasks))
        self.merit = partial(projected_objective, tasks=self.tasks, objective=options.objective)
        self.runs = runs
        self.unsettled: set[ScheduledRun] = set()
        """The runs that have yet to reach their rung. Nothing can be decided before they have."""
        self.pruned: list[ScheduledRun] = []
        self.set_targets(set(runs))

    def set_targets(self, active: Collection[ScheduledRun]) -> None:
        """Sets how far each run may go. No run is marked as pruned until the end, so it can replace one that fails."""
        groups = [[run for run in each if run in active and run.failure is None] for each in self.contenders]
        groups = [group for group in groups if group]
        matrices = [max((run.scores.matrix for run in group), key=len) for group in groups]
        for group, until in zip(groups, targets(matrices, self.rungs, self.tasks, self.merit), strict=True):
            for run in group:
                run.until = until
        runs = [run for group in groups for run in group]
        self.unsettled = {run for run in runs if not is_settled(run)}
        self.pruned = [] if self.unsettled else [run for run in runs if not run.done]

    def trainings_left(self) -> int:
        """An upper bound, provided that no run fails."""
        runs = [each[0] for each in self.contenders if each[0].failure is None]
        total = 0
        for task in range(1, self.tasks + 1):
            places = min([len(runs), *(rung.survivors for rung in self.rungs if rung.task < task)])
            places -= sum(run.scores.tasks >= task for run in runs)
            total += min(
                max(0, places),
                len({run.experiment.keys[task - 1] for run in runs if run.scores.tasks < task}),
            )
        return total
