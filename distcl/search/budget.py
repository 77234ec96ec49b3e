"""Keeps a search within its GPU-hours, so that they buy a few complete trials and not many half-done ones.

Under a budget every job is one task long. So the driver decides again after each task, with a better idea of
what a task costs, and never has to end a job in the middle.
"""

import math
from collections.abc import Iterable

from distcl.scheduling.planner import ScheduledRun, trainings_left
from distcl.search.halving import projected_objective
from distcl.search.options import SearchOptions
from distcl.store.usage import Usage

MARGIN = 1.25
"""Pruning holds back this much more than the leader should need, since later tasks cost more than the mean."""


def tasks_affordable(hours: float, usage: Usage) -> float:
    """At the mean cost so far. Until a task has been timed, any number seems affordable."""
    if usage.hours >= hours:
        return 0
    return (hours - usage.hours) * usage.tasks / usage.hours if usage.tasks and usage.hours else math.inf


def verdict_allowance(options: SearchOptions, tasks: int, total: float) -> int:
    """How many of a budget's `total` task trainings are set aside for the verdict: as many seeds as a third buys."""
    costs = (verdict_trainings(seeds, tasks) for seeds in range(options.verdict_seeds, 1, -1))
    return 0 if options.verdict is False else next((cost for cost in costs if cost <= total / 3), 0)


def verdict_trainings(seeds: int, tasks: int) -> int:
    """At most: the winner and the reference on each fresh seed, and the reference on the search's own."""
    return (2 * seeds + 1) * tasks


def tasks_between_fundings(runs: int, timed: int, affordable: float) -> float:
    """`fund` goes through all runs, so a large search calls it less often while its costs are known and far off."""
    return min(runs // 64, timed, affordable // 8 if affordable < math.inf else 0)


def fund(runs: Iterable[ScheduledRun], tasks: float, options: SearchOptions, needs_winner: bool) -> set[ScheduledRun]:
    """Lets those runs take their next task that `tasks` task trainings can finish, and returns the others.

    With `needs_winner`, the leading run goes on even if it seems too dear.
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
