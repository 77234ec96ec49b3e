"""--gpu-hours. The clock is set so that a task holds its core for exactly one hour."""

import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import made_up_search
from torch.optim.optimizer import register_optimizer_step_post_hook

from distcl.metrics import Scores
from distcl.scheduling import dispatcher
from distcl.scheduling.events import Started
from distcl.scheduling.planner import Planner, ScheduledRun, trainings_left
from distcl.search.budget import fund
from distcl.search.options import SearchOptions
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from distcl.workflows.tuning import SearchFailedError
from helpers import SMOKE, cli, experiment, search

SIX = {"method.alpha": [0.5, 1, 2], "method.r0": [0.1, 1]}  # three tasks, of which all share the first
LONGER = {"scenario.classes": 10, "scenario.tasks": 5, "scenario.images_per_class": 40, "scenario.validation": 0.5}


@pytest.fixture
def hourly_tasks(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 3600 * StateStore(Folder("study")).tasks_trained())
    monkeypatch.setattr(dispatcher, "time", clock)


def states(result):
    return [trial.state for trial in result.trials]


def test_a_budget_buys_whole_trials_counts_over_launches_and_can_be_raised(hourly_tasks, caplog):
    result = made_up_search(SIX, gpu_hours=6.5)
    assert (states(result), result.waiting, result.tasks_trained, result.device_hours) == (["complete"] * 2, 4, 5, 5)
    assert "ended the search early, after 5." in caplog.text
    assert made_up_search(SIX, gpu_hours=6.5) == result
    caplog.clear()
    whole = made_up_search(SIX, gpu_hours=13)
    assert (whole.tasks_trained, whole.device_hours, "early" in caplog.text) == (13, 13, False)
    scores = [
        {str(trial.params): trial.matrix for trial in each.trials} for each in (whole, made_up_search(SIX, "free"))
    ]
    assert scores[0] == scores[1]


def test_only_overwrite_or_deleting_its_own_file_renews_a_budget(hourly_tasks):
    made_up_search(SIX, gpu_hours=3)
    Path("study/journal.log").unlink()
    assert made_up_search(SIX, gpu_hours=3).tasks_trained == 3
    assert made_up_search(SIX, gpu_hours=5, overwrite=True).device_hours == 5
    Path("study/usage.json").write_text('{"format": 2}')
    assert "usage.json in study is damaged" in cli("status", "study").err


def test_a_budget_too_small_for_one_trial_fails_and_keeps_the_work(hourly_tasks):
    with pytest.raises(SearchFailedError, match="--gpu-hours is too low"):
        search(SIX, gpu_hours=2)
    result = search(SIX, gpu_hours=6.5)
    assert (states(result), result.tasks_trained, result.device_hours) == (["complete"] * 2, 5, 5)


def test_pruning_compares_trials_and_still_finishes_the_leader(hourly_tasks):
    result = made_up_search(SIX, settings=LONGER, prune=True, gpu_hours=9)
    assert (states(result).count("complete"), result.device_hours <= 9) == (1, True)
    assert sum(trial.tasks >= 2 for trial in result.trials) >= 4


def test_an_ample_budget_does_not_change_what_is_pruned(hourly_tasks):
    def outcomes(result):
        return {str(trial.params): (trial.state, trial.matrix) for trial in result.trials}

    timed = made_up_search(SIX, settings=LONGER, prune=True, gpu_hours=99)
    assert outcomes(timed) == outcomes(made_up_search(SIX, "timed", settings=LONGER, prune=True, minutes=99))


def test_the_reruns_of_confirm_are_set_aside_first(hourly_tasks):
    result = made_up_search(SIX, gpu_hours=8, confirm=1, confirm_seeds=2)
    assert (states(result), len(result.best.seed_scores), result.device_hours) == (["complete"] * 2, 2, 8)


def test_tpe_proposes_until_the_budget_is_spent(hourly_tasks):
    result = made_up_search({"method.alpha": {"low": 0.1, "high": 2}}, sampler="tpe", gpu_hours=7)
    assert (states(result), result.device_hours) == (["complete"] * 3, 7)


def test_usage_counts_every_device_of_a_job_and_not_its_wait_for_a_worker(monkeypatch):
    monkeypatch.setattr(dispatcher, "time", SimpleNamespace(monotonic=itertools.count(7200, 1800).__next__))
    planner = Planner([ScheduledRun("run", experiment(), Folder("out"), 3, 3)])
    jobs = dispatcher.Dispatcher(planner)
    jobs.start(jobs.next_run(), devices=4)
    jobs.notify("run", Started("cuda", ["node"] * 4))
    jobs.notify("run", Scores([[50]]))
    assert (planner.usage.hours, planner.usage.tasks) == (2, 1)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=8), st.floats(0, 40), st.booleans())
def test_what_is_let_go_on_never_costs_more_than_is_left(progress, tasks, prune):
    runs = [
        ScheduledRun(str(n), SimpleNamespace(keys=[f"{n}/{task}" for task in range(5)]), None, 5, 5)
        for n in range(len(progress))
    ]
    for run, learnt in zip(runs, progress, strict=True):
        run.scores = Scores([[50] * task for task in range(1, learnt + 1)])
    left_out = fund(runs, tasks, SearchOptions(prune=prune), needs_winner=False)
    going = [run for run in runs if run.needs_job]
    assert all(run.target == run.scores.tasks + 1 and run not in left_out for run in going)
    assert (len(going) if prune else trainings_left(going)) <= tasks
    assert bool(going) == any(0 < 5 - learnt <= tasks for learnt in progress)


@pytest.fixture
def steps_of_a_second(monkeypatch):
    """A clock on which a training step takes one second, and all else next to nothing."""
    steps, readings = [], itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: len(steps) + 1e-6 * next(readings))
    with register_optimizer_step_post_hook(lambda *arguments: steps.append(1)):
        yield


@pytest.mark.parametrize(("epochs", "steps"), [(20, 180), (400, 3600)])
def test_a_dry_run_times_a_few_steps_and_prices_them_all(steps_of_a_second, epochs, steps):
    outcome = cli("train", *SMOKE, "--set", f"train.epochs={epochs}", "--dry-run", "--price", 7200, "--json")
    plan = outcome.json["plan"]
    estimate = plan["estimate"]
    assert (plan["steps"], estimate["seconds"]) == (steps, pytest.approx(steps, rel=1e-3))
    assert (estimate["machine_hours"], estimate["cost"]) == pytest.approx((steps / 3600, 2 * steps), rel=1e-3)
    assert estimate["device_hours"] >= estimate["machine_hours"]  # which counts each core
    assert f"machine-hours, or {estimate['cost']:,.2f} at 7200 an hour" in outcome.err


def test_a_price_needs_a_dry_run_and_a_number():
    assert [cli("train", *SMOKE, *words).status for words in (["--price=1"], ["--price=nan", "--dry-run"])] == [2, 2]
