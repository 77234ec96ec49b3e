"""How much a search may spend: task trainings, or GPU-hours, which money buys at a price."""

import math
from contextlib import suppress

from distcl.store.journal import Usage

MARGIN = 1.25
"""Under a budget of hours, the tasks to come are taken to cost this much more than those so far, which were earlier."""


def parse_budget(value: object) -> int | str:
    """Task trainings become a number. Hours, as in 8h, and money at a GPU-hour's price, as in 20@0.98, stay text."""
    text = "".join(str(value).lower().split())
    with suppress(ValueError, ZeroDivisionError):
        if text.isdecimal() and int(text) > 0:
            return int(text)
        if 0 < hours_of(text) < math.inf and not text.startswith("-"):
            return text
    raise ValueError(
        "it should be task trainings, such as 300, GPU-hours, such as 8h, "
        "or money with the price of a GPU-hour, such as 20@0.98"
    )


def hours_of(budget: str) -> float:
    if budget.endswith("h"):
        return float(budget[:-1])
    money, price = budget.split("@")
    return float(money) / float(price)


def tasks_affordable(hours: float, usage: Usage) -> float:
    """How many more tasks the hours pay for, at the mean cost so far. It is infinite until a task has been timed."""
    if usage.hours >= hours:
        return 0
    return (hours - usage.hours) * usage.tasks / usage.hours if usage.tasks and usage.hours else math.inf


def verdict_allowance(seeds: int, tasks: int, total: float) -> int:
    """The task trainings to set aside for the verdict. It gets as many of its seeds as fit into a third of `total`."""
    costs = (verdict_trainings(fewer, tasks) for fewer in range(seeds, 1, -1))
    return next((cost for cost in costs if cost <= total / 3), 0)


def verdict_trainings(seeds: int, tasks: int) -> int:
    """The most that a verdict costs: two runs on each fresh seed, and the starting settings on the search's seed."""
    return (2 * seeds + 1) * tasks
