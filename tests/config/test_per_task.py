"""A setting with one value for each task."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcl.costs.dry_run import steps_by_task
from distcl.costs.kept_bytes import Keeping
from distcl.experiment.inactive import inactive_in
from distcl.inference.finished_run import FinishedRun
from helpers import (
    SMOKE,
    cli,
    experiment,
    learn_tasks,
    resolved,
    same_state,
    search,
    train_json,
    train_on_photos,
    write_class_folders,
)


def per_task(*values):
    return {"per_task": list(values)}


def test_r0_for_each_task_gives_any_schedule_of_r():
    by_formula = experiment(method__r0=0.5, method__r_decay=1)
    listed = experiment(method__r0=per_task(9, 0.5, 0.25), method__r_decay=0)
    assert same_state(learn_tasks(listed), learn_tasks(by_formula))
    assert not same_state(learn_tasks(listed), learn_tasks(experiment(method__r0=0.5, method__r_decay=0)))


@given(st.lists(st.sampled_from([0.1, 0.2]), min_size=3, max_size=3))
def test_tasks_are_shared_with_a_single_value_until_the_first_that_differs(rates):
    keys, constant = experiment(train__lr=per_task(*rates)).keys, experiment(train__lr=0.1).keys
    assert [a == b for a, b in zip(keys, constant, strict=True)] == [0.2 not in rates[:task] for task in (1, 2, 3)]
    assert resolved(train__lr=per_task(*rates, rates[-1])).values == resolved(train__lr=per_task(*rates)).values


def test_the_last_value_holds_for_later_tasks_in_the_plan_and_in_training():
    history = train_json("--set", "train.epochs={per_task: [2, 1]}")["history"]
    assert (
        [task["steps"] for task in history]
        == [6, 3, 3]
        == list(steps_by_task(experiment(train__epochs=per_task(2, 1))))
    )
    assert FinishedRun.open("run", False).method().settings.train.epochs == 1


def test_an_extension_goes_on_with_the_last_value():
    train_on_photos("abcd", "--set", "scenario.tasks=2", "--set", "train.epochs={per_task: [30, 20]}", "--method", "er")
    more = write_class_folders("more", dict.fromkeys("ef", 10))
    steps = [task["steps"] for task in cli("extend", "first", more, "--json").json["history"]]
    assert steps == [30, 25, 25]


def test_what_acts_or_is_kept_in_any_task_counts():
    late = experiment(method__beta=per_task(0, 0, 1), method__averaging=per_task(0, 0.5))
    assert "method.temperature" in inactive_in(late, tasks=2).keys() - inactive_in(late).keys()
    assert (Keeping.of(late).logits, late.config.has_additions) == (4 * 6, True)


def test_schedules_can_be_searched_and_the_export_trains_the_winners():
    study = search({"method.r0": [per_task(1, 1, 0.01), per_task(1, 1, 3)]}, test_winner=True)
    assert study.tasks_trained == 2 + 2
    assert "1/1/0.01" in cli("status", "study").out
    assert cli("export", "study", "-o", "best.yaml").status == cli("report", "study").status == 0
    assert "per_task" in Path("best.yaml").read_text()
    assert cli("train", "--config", "best.yaml", "--json").json["matrix"] == study.test["matrix"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.lr={per_task: [1, 2, 3, 4]}", "train.lr has values for 4 tasks, and there are only 3"),
        ("train.lr={per_task: [1, -1]}", "train.lr cannot be -1"),
        ("train.lr={per_task: []}", "write train.lr as {per_task: [FIRST"),
        ("train.lr={per_task: [1, 2], log: true}", "write train.lr as"),
        ("train.lr=[0.1, 0.2]", "train.lr cannot be"),
        ("model.depth={per_task: [1, 2]}", "the same in every task"),
        ("train.batch_size={per_task: [8, 16]}", "the same in every task"),
        ("method.readout={per_task: [head, discriminant]}", "the same in every task"),
    ],
)
def test_what_cannot_be_a_schedule_is_refused(assignment, message):
    outcome = cli("train", *SMOKE, "--set", assignment)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
