"""Who may win a search, and what is then recommended and exported."""

import shutil
from pathlib import Path
from statistics import fmean

import pytest
import yaml
from made_up import made_up_search

from distcl.config.validation import fields_by_key
from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.search.options import SearchOptions
from distcl.workflows.request import Request
from distcl.workflows.tuning import Tune
from helpers import SMOKE, carry_out, cli, resolved, search, write_class_folders

ALPHAS = {"method.alpha": [0.25, 0.5, 2, 4]}
TWO_TASKS = {"images.size": 8, "scenario.tasks": 2}


def exported(*options):
    return cli("export", "study", "--json", *options).json


def tune(folder, space, settings=None, method="ridge", **options):
    request = Request(folder, method, "smoke", assignments=as_layer(settings or {}, "--set"), out="study")
    return carry_out(Tune(request, space, SearchOptions(**options)))


def test_a_setting_that_is_fixed_after_a_default_search_holds_for_the_winner_until_it_is_left_out_again():
    first = made_up_search(None, out=None)
    fixed = made_up_search(None, None, {"method.alpha": 1.0})
    assert (first.best.params["method.alpha"], fixed.out, fixed.tasks_trained) == (0.5, first.out, first.tasks_trained)
    assert cli("export", fixed.out, "--json").json["method"]["alpha"] == 1
    assert made_up_search(None, out=None).best == first.best


@pytest.mark.parametrize("options", [{}, {"budget": 40}, {"sampler": "tpe"}], ids=str)
def test_the_winner_of_a_narrowed_space_is_in_it(options):
    made_up_search(ALPHAS | {"method.r0": [0.5, 1]})
    narrowed = made_up_search({"method.alpha": [2, 4]}, **options)
    assert [trial.params for trial in narrowed.ranking()] == [
        {"method.alpha": alpha, "method.r0": 1} for alpha in (2, 4)
    ]
    assert (exported()["method"]["alpha"], len(narrowed.trials)) == (2, 8)
    assert "6 outside the latest space" in cli("status", "study").out


@pytest.mark.parametrize(
    "key", [key for key in fields_by_key(type(resolved().settings)) if key.startswith("scenario.")]
)
def test_nothing_that_changes_what_is_scored_can_be_searched(key):
    with pytest.raises(InputError, match=r"changes what is scored.* a table"):
        search({key: [1, 3]})


@pytest.mark.parametrize("options", [{}, {"sampler": "tpe"}, {"trials": 2}], ids=str)
def test_seeds_are_repeats_so_points_are_ranked_by_their_mean_and_no_seed_is_exported(options):
    def one_lucky_seed(values):
        return {(2, 1): 90, (2, 2): 10, (2, 3): 10}.get((values["method.alpha"], values["seed"]), 50)

    study = made_up_search({"method.alpha": [2, 4], "seed": [1, 2, 3]}, truth=one_lucky_seed, **options)
    assert [trial.params for trial in study.ranking()] == [{"method.alpha": 4}, {"method.alpha": 2}]
    assert [fmean(trial.seed_scores) for trial in study.ranking()] == pytest.approx([50, 110 / 3], abs=4)
    assert (exported()["method"]["alpha"], exported()["seed"]) == (4, 0)


def test_a_search_whose_winner_did_worse_recommends_exports_and_tests_the_starting_settings():
    study = made_up_search({"method.alpha": [2, 4]}, verdict=True)
    first, second = exported("--top", 2)
    assert (first["method"]["alpha"], first["origin"]["trial"], second["method"]["alpha"]) == (1, None, 2)
    assert (study.verdict.gain < 0, study.recommended) == (True, {"method.alpha": 1})
    assert "worse than the starting settings. Keep those" in cli("status", "study").out
    request = Request("digits", preset="smoke", out="study")
    tested = carry_out(Tune(request, {"method.alpha": [2, 4]}, SearchOptions(), test_winner=True)).test
    assert tested["matrix"] == cli("train", *SMOKE, "--json").json["matrix"]
    assert made_up_search(ALPHAS, verdict=True).recommended == {"method.alpha": 0.25}


def test_with_the_users_own_validation_folder_the_verdict_scores_on_its_other_half():
    write_class_folders("photos/train", {"a": 20, "b": 20})
    write_class_folders("photos/test", {"a": 1, "b": 1}, seed=1)
    write_class_folders("swapped", {"a": 10, "b": 10}, seed=2)  # so a score there is 0, and one in train/ is 100
    for old, new in ("ab", "ba"):
        shutil.copytree(f"swapped/{old}", f"photos/val/{new}")
    study = tune("photos", {"method.strength": [0.01]})
    assert (study.best.score, study.verdict.winner_scores, study.verdict.images) == (0, [0] * 5, 10)
    folds = [
        Experiments().for_search(resolved("ridge", "photos", scenario__fold=n)).stream.scored_rows() for n in range(6)
    ]
    assert len({row for rows in folds for row in rows}) == sum(map(len, folds)) == 20


@pytest.mark.parametrize("preset", ["small", "medium"])
def test_the_papers_form_of_lvt_gets_a_space_that_reaches_its_low_r0(preset):
    command = ["tune", "digits", "--preset", preset, "--config", "lvt-original", "--dry-run", "--no-estimate", "--json"]
    assert {0.03, 1} <= set(cli(*command).json["plan"]["space"]["method.r0"])


def test_the_export_of_a_folder_learns_classes_that_were_added_since():
    names = [f"class {index}" for index in range(22)]  # more than the preset's memory has room for
    tune(
        write_class_folders("photos", dict.fromkeys(names[:21], 4)), {"train.lr": [0.1]}, TWO_TASKS, "er", verdict=False
    )
    assert cli("export", "study", "-o", "best.yaml").status == 0
    write_class_folders("photos", {names[21]: 4}, seed=1)
    assert sorted(cli("train", "--config", "best.yaml", "--json").json["classes"]) == sorted(names)


@pytest.mark.parametrize(
    ("space", "settings", "exemplars"),
    [({"memory.per_class": [2]}, {}, 12), ({"memory.size": [18]}, {"memory.per_class": 2}, 18)],
)
def test_the_export_of_a_search_over_either_limit_of_the_memory_trains(space, settings, exemplars):
    Path("start.yaml").write_text(yaml.safe_dump({"dataset": "digits", "preset": "smoke", **settings}))
    request = Request(config="start.yaml", out="study")
    carry_out(Tune(request, space, SearchOptions(verdict=False)))
    assert cli("export", "study", "-o", "best.yaml").status == 0
    assert len(cli("train", "--config", "best.yaml", "--json").json["exemplars"]) == exemplars


def test_each_trial_gets_the_features_of_its_own_frozen_backbone():
    Path("blind.py").write_text(
        "import torch\nfrom distcl.methods.ridge import Ridge, RidgeSettings\n"
        "class Options(RidgeSettings):\n    kept: int = 64\n"
        "class Blind(Ridge):\n    Options = Options\n"
        "    def __init__(self, settings):\n        super().__init__(settings)\n        self.backbone.frozen = True\n"
        "        mask = torch.arange(64) < self.options.kept\n"
        "        self.backbone.register_forward_hook(lambda module, inputs, features: features * mask)\n"
    )
    scores = [trial.score for trial in search({"method.kept": [64, 2]}, method="blind.py").trials]
    assert scores[0] > scores[1] == search({"method.kept": [2]}, "alone", "blind.py").best.score
