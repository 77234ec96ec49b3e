"""A race stops its runs after a few tasks, and ranks them there by a quieter figure than accuracy."""

from statistics import fmean

from distcl.metrics import LOG_LOSS, Objective, Scores, row_mean

STAGE_SHARES = (0.2, 0.5, 1)
POINTS_PER_NAT = 25
"""About how far accuracy rises as the log loss falls."""
EARLY_POWER = 1 / 3
"""Runs lie further apart after a few tasks than at the end, by about this power of the share of tasks."""


def stage_ends(tasks: int) -> list[int]:
    """The task at which each stage ends. Task 1 is often the same for all points, so no stage ends there."""
    return sorted({min(tasks, max(2, round(share * tasks))) for share in STAGE_SHARES})


def has_log_losses(scores: Scores) -> bool:
    """Tasks that were trained before format 5 have none."""
    return sum(LOG_LOSS in task for task in scores.history) == scores.tasks


def standing(scores: Scores, after: int, tasks: int, objective: Objective, with_log_loss: bool) -> float:
    """How well a run of `tasks` tasks stood `after` some, in points. Only differences between runs mean anything.

    Log loss is the less noisy, but accuracy is what is wanted in the end, so each has half the weight.
    """

    def after_task(index: int) -> float:
        accuracy = row_mean(scores.matrix[index])
        return (accuracy - POINTS_PER_NAT * scores.history[index][LOG_LOSS]) / 2 if with_log_loss else accuracy

    counted = range(after - 1 if objective == "final" else 0, after)
    return fmean(map(after_task, counted)) * (after / tasks) ** EARLY_POWER
