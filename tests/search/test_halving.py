from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcl.search.halving import Rung, plan_rungs, projected_accuracy, projected_objective, targets

MERIT = partial(projected_objective, tasks=10, objective="final")


def test_projection_prefers_the_trial_that_remembers():
    forgetful, steady = [[80], [30, 90]], [[80], [60, 40]]
    assert projected_accuracy(forgetful[-1], 10) == pytest.approx(36)
    assert targets([forgetful, steady], [Rung(2, 1)], 10, MERIT) == [2, 10]


def test_nothing_is_decided_until_all_have_reached_the_rung():
    assert targets([[[80], [30, 90]], [[80]], []], [Rung(2, 1)], 10, MERIT) == [2, 2, 2]


def test_at_the_last_task_the_projection_is_the_objective():
    matrix = [[90], [60, 80]]
    assert [projected_objective(matrix, 2, objective) for objective in ("final", "average")] == [70, 80]


@given(st.integers(1, 60), st.integers(1, 20), st.floats(0.05, 1), st.randoms())
def test_halving_never_stops_at_task_1_finishes_some_and_keeps_a_budget_that_it_can(trials, tasks, share, rng):
    chains = [["shared", *(f"{trial}-{task}" for task in range(1, tasks))] for trial in range(trials)]
    matrices = [[[rng.random()] * task for task in range(1, tasks + 1)] for _ in range(trials)]
    budget = int(share * trials * tasks)
    rungs = plan_rungs(chains, budget)
    reached = [0] * trials
    for _ in range(len(rungs) + 1):  # each round sees only the tasks that the one before allowed
        reached = targets([matrix[:end] for matrix, end in zip(matrices, reached, strict=True)], rungs, tasks, MERIT)
    cost = len({key for chain, end in zip(chains, reached, strict=True) for key in chain[:end]})
    assert min(reached) >= min(2, tasks)
    assert reached.count(tasks) >= min(2, trials)
    assert cost <= budget or all(rung.survivors <= 2 for rung in rungs)
