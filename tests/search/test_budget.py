"""Budgets of hours and of money. The clock is set so that a task holds its core for exactly one hour."""

import itertools
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from made_up import made_up_search

from distcl.metrics import Scores
from distcl.scheduling import dispatcher
from distcl.scheduling.events import Started
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.search.options import SearchOptions
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from distcl.workflows.tuning import SearchFailedError
from helpers import SMOKE, cli, experiment, rates_given_to_sgd_and_adamw, search

SIX = {"method.alpha": [0.5, 1, 2], "method.r0": [0.1, 1]}  # three tasks, of which all share the first


@pytest.fixture
def hourly_tasks(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 3600 * StateStore(Folder("study")).tasks_trained())
    monkeypatch.setattr(dispatcher, "time", clock)


def states(result):
    return [trial.state for trial in result.trials]


def test_hours_count_over_launches_and_can_be_raised(hourly_tasks):
    result = made_up_search(SIX, budget="6.5h")
    assert ("complete" in states(result), 4 <= result.tasks_trained == result.device_hours <= 6.5) == (True, True)
    assert made_up_search(SIX, budget="6.5h") == result
    more = made_up_search(SIX, budget="12h")
    assert result.tasks_trained < more.tasks_trained == more.device_hours <= 12


def test_money_buys_hours_at_its_price(hourly_tasks):
    bought = made_up_search(SIX, budget="20 @ 2.5")
    assert (SearchOptions(budget="20@2.5").hours, 5 < bought.device_hours <= 8) == (8, True)
    assert made_up_search(SIX, budget="8h", overwrite=True).trials == bought.trials


def test_only_overwrite_or_deleting_its_own_file_renews_a_budget(hourly_tasks):
    made_up_search(SIX, budget="3h")
    Path("study/journal.log").unlink()
    assert made_up_search(SIX, budget="3h").tasks_trained == 3
    assert 3 < made_up_search(SIX, budget="6h", overwrite=True).device_hours <= 6
    Path("study/usage.json").write_text('{"format": 2}')
    assert "usage.json in study is damaged" in cli("status", "study").err


def test_a_budget_too_small_for_one_trial_fails_and_keeps_the_work(hourly_tasks):
    with pytest.raises(SearchFailedError, match="--budget is too low"):
        search(SIX, budget="2h")
    result = search(SIX, budget="3h")
    assert (states(result), result.tasks_trained, result.device_hours) == (["complete"], 3, 3)


def test_usage_counts_every_device_of_a_job_and_not_its_wait_for_a_worker(monkeypatch):
    monkeypatch.setattr(dispatcher, "time", SimpleNamespace(monotonic=itertools.count(7200, 1800).__next__))
    planner = Planner([ScheduledRun("run", experiment(), Folder("out"), 3, 3)])
    jobs = dispatcher.Dispatcher(planner)
    jobs.start(jobs.next_run(), devices=4)
    jobs.notify("run", Started("cuda", ["node"] * 4))
    jobs.notify("run", Scores([[50]]))
    assert (planner.usage.hours, planner.usage.tasks) == (2, 1)


@pytest.fixture
def steps_of_a_second(monkeypatch):
    """A clock on which a training step takes one second, and all else next to nothing."""
    readings = itertools.count()
    with rates_given_to_sgd_and_adamw() as steps:
        monkeypatch.setattr(time, "perf_counter", lambda: len(steps) + 1e-6 * next(readings))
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
