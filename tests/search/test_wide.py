"""`--space wide`."""

import itertools
from pathlib import Path
from statistics import fmean

import pytest
import yaml
from made_up import made_up_search

import distcl
from distcl.costs.dry_run import steps_by_task
from distcl.costs.kept_bytes import Keeping
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.plugins.registry import BUILT_IN
from distcl.search.near_start import draws_near_start
from distcl.search.options import SearchOptions
from distcl.search.space_file import load_space
from distcl.workflows.request import Request
from distcl.workflows.tuning import Tune
from helpers import EXAMPLE_METHOD, SMOKE, cli, resolved, search

QUICK = ("lvt", "er", "icarl", "finetune")
OWN_METHOD = """
from typing import Annotated, Literal
import distcl, pydantic

class Options(distcl.MethodSettings):
    weight: float = 3
    share: float = pydantic.Field(0.5, le=1)
    off: float = 0
    shift: float = -1
    count: pydantic.PositiveInt = 1
    switch: bool = True
    kind: Literal["a", "b"] = "b"
    label: str = "text"
    rate: Annotated[float, distcl.Searched(0.01, 0.1, values=(0,))] = 0.03

class Mine(distcl.Method[Options]):
    Options = Options
"""


def preview(method="lvt", space="wide", settings=None, trials=25):
    request = Request("digits", method, "smoke", assignments=as_layer(settings or {}, "--set"))
    return Tune(request, space, SearchOptions(trials=trials)).resolve(Experiments()).preview


def kept(experiment):
    memory = experiment.config.settings.memory
    exemplars = memory.size if memory.policy in ("reservoir", "own") else memory.size // 6 * 6
    return Keeping.of(experiment).with_exemplars(exemplars * experiment.config.method.keeps_memory)["total"]


@pytest.mark.parametrize(
    "method", [pytest.param(name, marks=() if name in QUICK else pytest.mark.exhaustive) for name in BUILT_IN]
)
def test_no_point_keeps_more_or_takes_more_steps_than_the_start(method):
    planner = preview(method, trials=12)
    start, others = planner.experiment_of({}), [trial.run.experiment for trial in planner.trials]
    assert all(trial.competes for trial in planner.trials)
    assert max(map(kept, others)) <= kept(start)
    assert all(sum(steps_by_task(each)) <= sum(steps_by_task(start)) for each in others)
    assert {each.config.settings.model.model_dump_json() for each in others} == {
        start.config.settings.model.model_dump_json()
    }


def test_it_has_the_weights_the_optimiser_augmentation_the_policy_and_the_additions():
    dimensions = preview(settings={"method.beta": 3}).space.dimensions
    assert dimensions["method.alpha"] == [0.1, 0.2, 0.5, 1, 2, 5, 10]
    assert dimensions["augment.cutout"] == [0, 4, 8]  # the digits have 16 pixels
    assert {"train.optimizer", "train.lr", "memory.policy", "method.readout", "method.averaging"} <= dimensions.keys()
    assert not {"method.beta", "method.teacher_weight", "train.epochs", "method.replay_ratio"} & dimensions.keys()
    assert "reservoir" not in preview("icarl", trials=1).space.dimensions["memory.policy"]


def test_a_discriminant_is_paid_for_with_exemplars_in_the_trial_and_in_its_export():
    study = search({"method.readout": ["discriminant"], "hold_kept_bytes": True})
    assert cli("export", "study", "-o", "best.yaml").status == 0
    winner, start = (
        cli("train", *options, "--json").json["kept_bytes"] for options in (["--config", "best.yaml"], SMOKE)
    )
    assert (winner["statistics"] > start["statistics"], winner["total"] <= start["total"]) == (True, True)
    one_more = 3 * 16**2 + 4 * 6
    assert winner["statistics"] + (study.best.params["memory.size"] + 1) * one_more > start["total"]


def test_a_trial_that_kept_more_cannot_win_once_the_bytes_are_held():
    space = {"method.readout": ["discriminant"]}
    made_up_search(space)
    held = made_up_search(space | {"hold_kept_bytes": True})
    assert [(trial.in_space, "memory.size" in trial.params) for trial in held.trials] == [(False, False), (True, True)]
    assert made_up_search(None) == held


def test_a_memory_that_the_user_fixes_stays_and_a_file_can_lift_both_limits():
    assert "method.readout" not in preview(settings={"memory.size": 30}, trials=1).space.dimensions
    lifted = preview(space={"wide": True, "hold_kept_bytes": False, "train.epochs": [1, 2]})
    values = [trial.run.experiment.config.values for trial in lifted.trials]
    assert ({each["memory.size"] for each in values}, {each["train.epochs"] for each in values}) == ({20}, {1, 2})
    assert "compact_discriminant" in {each["method.readout"] for each in values}


def test_a_users_options_get_values_around_their_own():
    Path("mine.py").write_text(OWN_METHOD)
    dimensions = preview("mine.py", trials=1).space.dimensions
    own = {key.removeprefix("method."): values for key, values in dimensions.items()}
    assert own["weight"] == [0.5, 1, 2, 3, 5, 10, 20]
    assert own["share"] == [0.05, 0.1, 0.2, 0.5, 1]
    assert own["shift"] == [-10, -5, -2, -1, -0.5, -0.2, -0.1]
    assert (own["off"][:2], own["off"][-1], own["rate"]) == ([0, 0.001], 1, [0, 0.01, 0.02, 0.03, 0.05, 0.1])
    assert (own["count"], own["switch"], own["kind"], "label" in own) == ([1, 2], [False, True], ["b", "a"], False)


def test_logits_are_adjusted_only_in_a_users_method_that_can_take_it():
    Path("mine.py").write_text(OWN_METHOD)  # it replays nothing
    methods = ("mine.py", EXAMPLE_METHOD)
    assert ["method.adjust_logits" in preview(each, trials=1).space.dimensions for each in methods] == [False, True]


@pytest.mark.parametrize("bounds", [(0, 1), (2, 1), (1,)])
def test_a_declared_range_must_be_positive_and_in_order(bounds):
    with pytest.raises(ValueError, match="0 < low < high"):
        distcl.Searched(*bounds)


def test_most_settings_of_most_points_are_the_starts_and_another_optimiser_gets_its_own_rate():
    start = resolved()
    space = load_space("wide", start, {})
    draws = list(itertools.islice(draws_near_start(space, start.values, 0), 400))
    assert draws[0].items() <= start.values.items()
    assert 0.5 < fmean(value == start.values[key] for draw in draws for key, value in draw.items()) < 0.8
    for key, values in space.dimensions.items():
        assert len({draw[key] for draw in draws}) >= len(values) - 1
    rates = {
        name: sorted(each["train.lr"] for each in draws if each["train.optimizer"] == name) for name in ("sgd", "adamw")
    }
    assert [each[len(each) // 2] for each in rates.values()] == [0.1, 0.002]


def test_a_wide_search_trains_resumes_reports_and_exports():
    study = search("wide", method=EXAMPLE_METHOD, budget=15, trials=20)
    assert study.tasks_trained <= 15 and "method.smoothing" in study.reference.params
    assert search(None, method=EXAMPLE_METHOD, budget=15, trials=20) == study
    assert "Changes from the starting" in cli("status", "study").out
    assert cli("report", "study").status == cli("export", "study", "-o", "best.yaml").status == 0
    exported = yaml.safe_load(Path("best.yaml").read_text())
    assert all(exported[key.split(".")[0]][key.split(".")[1]] == value for key, value in study.best.params.items())
    assert cli("train", "--config", "best.yaml").status == 0


def test_a_comparison_gives_each_method_as_many_wide_trials():
    command = ["compare", *SMOKE, "--methods", "er,icarl", "--tune", "--space", "wide", "--trials", 5, "--dry-run"]
    assert cli(*command, "--kept-bytes", "30kB", "--no-estimate", "--json").json["plan"]["trials"] == 2 * 5
