"""Keeps a search within its GPU-hours, so that they buy a few complete trials and not many half-done ones.

Under a budget every job is one task long. So the driver decides again after each task, with a better idea of
what a task costs, and never has to end a job in the middle.
"""

import math
from collections.abc import Iterable

from distcl.scheduling.planner import ScheduledRun, trainings_left
from distcl.search.halving import projected_objective
from distcl.search.options import SearchOptions
from distcl.store.journal import Usage

MARGIN = 1.25
"""The reserve for finishing the leading trial, as a multiple of its expected cost. Later tasks are dearer."""


def tasks_affordable(hours: float, usage: Usage) -> float:
    """How many more tasks the hours pay for, at the mean cost so far. It is infinite until a task has been timed."""
    if usage.hours >= hours:
        return 0
    return (hours - usage.hours) * usage.tasks / usage.hours if usage.tasks and usage.hours else math.inf


def verdict_allowance(options: SearchOptions, tasks: int, total: float) -> int:
    """The task trainings to set aside for the verdict. It gets as many seeds as fit into a third of `total`."""
    costs = (verdict_trainings(seeds, tasks) for seeds in range(options.verdict_seeds, 1, -1))
    return next((cost for cost in costs if cost <= total / 3), 0) if options.verdict else 0


def verdict_trainings(seeds: int, tasks: int) -> int:
    """The most that a verdict costs: two runs on each fresh seed, and the starting settings on the search's seed."""
    return (2 * seeds + 1) * tasks


def tasks_between_fundings(runs: int, timed: int, affordable: float) -> float:
    """How many tasks may be trained before `fund` is called again.

    That goes through all runs, so a large search calls it seldom while many tasks are `timed` and much is `affordable`.
    """
    return min(runs // 64, timed, affordable // 8 if affordable < math.inf else 0)


def fund(runs: Iterable[ScheduledRun], tasks: float, options: SearchOptions, needs_winner: bool) -> set[ScheduledRun]:
    """Shares out `tasks` task trainings, best run first, and returns the runs that they cannot bring to the end.

    Each of the others may train one more task. With `needs_winner`, the best run goes on even if it seems too dear.
    """

    def standing(run: ScheduledRun) -> tuple[int, float]:
        learnt = run.scores.tasks
        return learnt, projected_objective(run.scores.matrix, run.tasks, options.objective) if learnt > 1 else 0

    ranked = sorted((run for run in runs if not (run.done or run.failure)), key=standing, reverse=True)
    paid_for = {run.experiment.keys[run.scores.tasks] for run in ranked if run.job}
    spare = tasks - len(paid_for) - MARGIN * trainings_left(ranked[:1])
    if options.prune and spare >= 1:  # pruning goes on as planned, until only enough is left to finish the leader
        for run in ranked:
            run.limit = run.scores.tasks + 1 if spare >= 1 else 0
            spare -= run.needs_job
        return set()
    left_out = set()
    for run in ranked:
        keys = set(run.experiment.keys[run.scores.tasks : run.tasks]) - paid_for
        if len(paid_for) + len(keys) <= tasks or (needs_winner and run is ranked[0]):
            paid_for |= keys
            run.until, run.limit = run.tasks, run.scores.tasks + 1
        else:
            run.limit = 0
            left_out.add(run)
    return left_out
