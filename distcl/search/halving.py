"""Pruning, as successive halving at task boundaries.

Trials pause at each rung until all that are left have reached it, and the best go on. The outcome is a
function of the trials' scores alone, so it is the same at any concurrency and after any interruption.
"""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from distcl.metrics import Matrix, Objective, row_mean

RUNG_SHARES = (0.2, 0.3, 0.4, 0.6)
FEWEST_SURVIVORS = 2


class Rung(NamedTuple):
    task: int
    survivors: int


def projected_accuracy(row: Sequence[float | None], tasks: int) -> float:
    """A row of the matrix, with the newest task weighted as it would be after `tasks` tasks.

    Accuracy so far overrates the newest task, and so the settings that forget most.
    """
    return (1 - 1 / tasks) * row_mean(row[:-1]) + row_mean(row[-1:]) / tasks


def projected_objective(matrix: Matrix, tasks: int, objective: Objective) -> float:
    if objective == "final":
        return projected_accuracy(matrix[-1], tasks)
    to_come = (projected_accuracy(matrix[-1], task) for task in range(len(matrix) + 1, tasks + 1))
    return fmean([*map(row_mean, matrix), *to_come])


def plan_rungs(chains: Sequence[Sequence[str]], budget: int) -> list[Rung]:
    """The rungs that keep the most trials and need at most `budget` trainings. `chains` has each trial's state keys."""
    tasks = len(chains[0])
    stops = sorted({max(2, round(share * tasks)) for share in RUNG_SHARES} & set(range(tasks)))
    if not stops:
        return []
    before = len({key for chain in chains for key in chain[: stops[0]]})
    for first in range(len(chains) * stops[-1], 0, -1):
        # Survivors are inversely proportional to the number of tasks learnt after task 1.
        counts = (max(FEWEST_SURVIVORS, first * (stops[0] - 1) // (stop - 1)) for stop in stops)
        rungs = [Rung(stop, min(count, len(chains))) for stop, count in zip(stops, counts, strict=True)]
        if before + trainings_after_first(rungs, tasks) <= budget:
            break
    return rungs


def trainings_after_first(rungs: list[Rung], tasks: int) -> int:
    ends = [rung.task for rung in rungs[1:]] + [tasks]
    return sum(rung.survivors * (end - rung.task) for rung, end in zip(rungs, ends, strict=False))


def targets(matrices: Sequence[Matrix], rungs: list[Rung], tasks: int, merit: Callable[[Matrix], float]) -> list[int]:
    """How far each trial may go, given the results so far. Ties favour the earlier trial."""
    allowed, alive = [0] * len(matrices), list(range(len(matrices)))
    for task, survivors in [*rungs, Rung(tasks, 0)]:
        for index in alive:
            allowed[index] = task
        if task == tasks or any(len(matrices[index]) < task for index in alive):
            break
        merits = {index: merit(matrices[index][:task]) for index in alive}
        alive = sorted(sorted(alive, key=merits.__getitem__, reverse=True)[:survivors])
    return allowed
