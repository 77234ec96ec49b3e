"""Which points of a space are trained."""

import itertools
from pathlib import Path

import numpy as np
import optuna
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from made_up import made_up_search

from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.search.options import SearchOptions
from distcl.search.points import Points
from distcl.search.space_file import parse_space
from distcl.workflows.request import Request
from distcl.workflows.tuning import Tune
from helpers import BACKBONE, SMOKE, cli, experiments, interrupt_when, learn_tasks, resolved, same_state, search
from simulation import NoisyScores, SimulatedWorkers, simulate

OPTIMIZERS = {"train.optimizer": ["sgd", "adamw"], "train.momentum": [0.5, 0.9]}
WIDTHS = {"model.width": {"low": 8, "high": 64}}


def space_of(values, start=None):
    return parse_space(as_layer(values, "space"), "space", start or resolved(), {})


def points_of(values, start=None):
    return Points(start or resolved(), space_of(values, start), experiments())


def dry_run(space, *options):
    Path("space.yaml").write_text(yaml.safe_dump(space))
    return cli("tune", *SMOKE, "--space", "space.yaml", "--dry-run", "--no-estimate", "--json", *options)


@pytest.mark.parametrize(
    ("key", "written", "values"),
    [
        ("memory.size", {"low": 16, "high": 64, "step": 16}, [16, 32, 48, 64]),
        ("train.lr", {"low": "0.1", "high": "0.45", "step": "1e-1"}, [0.1, 0.2, 0.3, 0.4]),
        ("train.lr", np.logspace(-3, -1, 3), pytest.approx([0.001, 0.01, 0.1])),
        ("train.epochs", range(1, 4), [1, 2, 3]),
        ("train.epochs", np.arange(1, 3), [1, 2]),
        ("train.epochs", list(np.arange(1, 3)), [1, 2]),
        ("model.widths", np.array([[8, 16], [16, 32]]), [[8, 16], [16, 32]]),
    ],
)
def test_steps_arrays_and_ranges_are_their_values(key, written, values):
    assert space_of({key: written}).dimensions[key] == values


def test_a_huge_python_range_is_refused_without_being_listed():
    with pytest.raises(InputError, match="from 1 to 10,000 values"):
        space_of({"train.epochs": range(1, 10**30)})


@pytest.mark.parametrize("options", [{}, {"sampler": "random"}, {"sampler": "tpe"}], ids=str)
def test_a_setting_is_not_varied_where_it_cannot_act(options):
    study = made_up_search(OPTIMIZERS, **options)
    sgd = [{"train.optimizer": "sgd", "train.momentum": momentum} for momentum in (0.5, 0.9)]
    assert sorted((trial.params for trial in study.ranking()), key=str) == [{"train.optimizer": "adamw"}, *sgd]
    assert study.tasks_trained == 3 * 3
    assert made_up_search(OPTIMIZERS, **options) == study


def test_of_two_settings_that_switch_each_other_off_one_stays():
    points = points_of(
        {"train.milestones": [[], [0.5]], "train.drop_factor": [1, 0.1]}, resolved(train__milestones=0.5)
    )
    assert points.admit({"train.milestones": [], "train.drop_factor": 1}) == {"train.drop_factor": 1}


def test_leaving_settings_out_changes_no_result():
    start = resolved(train__epochs=2, train__milestones=0.5, scenario__tasks=2, images__size=8)
    drawn = {"train.optimizer": "adamw", "train.momentum": 0.5, "train.schedule": "cosine", "train.drop_factor": 0.5}
    drawn |= {"method.gamma": 0, "method.importance": "abs_of_mean", "method.r0": 0, "method.r_decay": 3}
    points = points_of({key: [value] for key, value in drawn.items()}, start)
    admitted = points.admit(drawn)
    assert admitted.keys() == {"train.optimizer", "train.schedule", "method.gamma", "method.r0"}
    first, second = (learn_tasks(points.experiment_of(each)) for each in (drawn, admitted))
    first.weights.pop("importance"), second.weights.pop("importance")
    assert same_state(first, second)


def test_a_stored_trial_that_varied_such_a_setting_is_finished_as_it_began(monkeypatch):
    with monkeypatch.context() as earlier_release, pytest.raises(KeyboardInterrupt):
        earlier_release.setattr(Points, "_without_inactive", lambda self, point: point)
        made_up_search(OPTIMIZERS, watch=interrupt_when(lambda planner: planner.runs[0].done))
    study = made_up_search(OPTIMIZERS)
    assert ([trial.state for trial in study.trials], study.waiting) == (["complete"] * 4, 0)


def test_a_grid_runs_without_its_impossible_points_and_the_plan_names_them():
    space = {"model.head_width": [8, 16], "model.widths": [[16], [24]]}
    outcome = dry_run(space)
    assert outcome.json["plan"]["trials"] == 3
    assert "leaves out 1 impossible point:\n  model.head_width=16 model.widths=[24]: " in outcome.err
    assert list(outcome.json["plan"]["impossible_points"]) == ["model.head_width=16 model.widths=[24]"]
    study = made_up_search(space)
    assert (len(study.ranking()), study.impossible_points) == (3, 1)
    assert "3 complete; 1 impossible point left out" in cli("status", "study").out
    assert made_up_search({"model.head_width": [8]}).impossible_points == 0


@pytest.mark.parametrize(
    "options",
    [{"sampler": "tpe"}, {"sampler": "random"}, {"budget": 120}, {"sampler": optuna.samplers.RandomSampler(0)}],
    ids=["tpe", "random", "race", "own"],
)
def test_a_sampler_skips_and_counts_the_impossible_values_of_a_range(options):
    request = Request("digits", "dkt", "smoke", assignments=as_layer({"model.heads": 4}, "--set"))
    workers = SimulatedWorkers(NoisyScores(lambda values: values["model.width"]))
    study = simulate(workers, WIDTHS, request=request, trials=12, verdict=False, **options)
    widths = [trial.params["model.width"] for trial in study.trials]
    assert len(set(widths)) == len(widths) >= (4 if "budget" in options else 12)
    assert all(width % 4 == 0 for width in widths) and study.impossible_points >= 12


@given(st.data())
def test_every_admitted_point_lies_in_its_space(data):
    space = OPTIMIZERS | {"train.nesterov": [True], "method.beta": [0, 2], "method.temperature": [3, 4]}
    points = points_of(space)
    drawn = {key: data.draw(st.sampled_from(values)) for key, values in points.space.dimensions.items()}
    assert points.contains(points.admit(drawn))
    assert not points.contains(drawn | {"train.lr": 0.5})


def test_each_searched_backbone_gets_its_own_defaults_and_keeps_the_users_choices():
    names = [None, BACKBONE, "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"]
    request = Request(
        "digits", "er", "smoke", assignments=as_layer({"train.lr": 0.3, "images.crop_fraction": 1}, "--set")
    )
    plan = Tune(request, {"model.backbone": names}, SearchOptions()).resolve(Experiments())
    for name, trial in zip(names, plan.preview.trials, strict=True):
        alone = resolved("er", model__backbone=name, train__lr=0.3, images__crop_fraction=1)
        assert (trial.run.experiment.config.values, trial.competes) == (alone.values, True)
    means = [trial.run.experiment.config.values["images.mean"] for trial in plan.preview.trials[1:]]
    assert all(first != second for first, second in itertools.pairwise(means))


def test_a_searched_backbone_does_not_overrule_the_users_epochs():
    points = points_of({"model.backbone": [BACKBONE]}, resolved("er", preset="small", train__epochs=2))
    alone = resolved("er", preset="small", train__epochs=2, model__backbone=BACKBONE)
    assert points.experiment_of(points.admit({"model.backbone": BACKBONE})).config.values == alone.values


def test_the_export_of_a_search_over_backbones_trains_the_winner():
    study = search({"model.backbone": [None, "cct"]}, method="er", settings={"scenario.tasks": 2}, test_winner=True)
    assert len({trial.loss for trial in study.ranking()}) == 2
    assert cli("export", "study", "-o", "best.yaml").status == 0
    assert cli("train", "--config", "best.yaml", "--json").json["matrix"] == study.test["matrix"]


@pytest.mark.parametrize(("share", "is_told"), [(0.1, True), (0.3, False)])
def test_the_plan_says_when_too_few_images_are_held_out_to_rank(share, is_told):
    command = ["tune", "digits", "--preset", "small", "--set", f"scenario.validation={share}", "--dry-run"]
    assert ("the ranking may mean little" in cli(*command, "--no-estimate").err) == is_told
