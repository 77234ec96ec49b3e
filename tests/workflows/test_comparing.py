from dataclasses import replace
from pathlib import Path

import pytest

import distcl
from distcl.experiment.resolved_config import as_layer
from distcl.search.options import SearchOptions
from distcl.search.published import published_result
from distcl.workflows.comparing import Compare
from distcl.workflows.request import Request
from distcl.workflows.training import Train
from helpers import DATA, SMOKE, cli, experiment, in_process, needs_data, write_class_folders

DRY_RUN = ["--dry-run", "--no-estimate", "--json"]


def test_a_comparison_gives_all_methods_the_first_ones_protocol_and_each_its_own_settings():
    settings = ["--set", "method.separation=0.1", "--set", "method.replay_share=0.7", "--set", "train.batch_size=2"]
    plan = cli("compare", "digits", "--preset", "paper", "--methods", "dkt,er", *settings, *DRY_RUN).json
    dkt, er = plan["settings"]["dkt"], plan["settings"]["er"]
    assert (er["memory"]["size"], er["scenario"]) == (2000, dkt["scenario"])
    assert (dkt["method"]["separation"], er["method"]["replay_share"]) == (0.1, 0.7)
    assert "unknown setting" in cli("compare", *SMOKE, "--methods", "er,dkt", "--set", "method.gamma=1").err


def test_a_tuned_comparison_gives_each_method_the_same_budget_and_writes_its_tables():
    request = Request("digits", preset="smoke", assignments=as_layer({"scenario.classes": 4}, "test"), out="table")
    comparison = Compare.of(request, "lvt,finetune", 2, SearchOptions(trials=3)).plan()
    assert comparison.manifest.fixed["--tune"] == {  # as format 4 has it, or its comparisons would not resume
        "sampler": "grid",
        "trials": 3,
        "minutes": None,
        "prune": False,
        "prune_budget": 0.25,
        "objective": "final",
        "first_tasks": None,
        "confirm": None,
        "confirm_seeds": 3,
    }
    lvt, finetune = comparison.run(in_process(request.compute)).methods
    studies = [cli("status", f"table/{name}/study", "--json").json for name in ("lvt", "finetune")]
    assert [len(study["trials"]) for study in studies] == [3, 3]
    assert [lvt.tuned, finetune.tuned] == [study["best"]["params"] for study in studies]
    first, second = (cli("status", f"table/lvt/seed-{seed}", "--json").json["final_accuracy"] for seed in (0, 1))
    mean, deviation = (first + second) / 2, abs(first - second) / 2**0.5
    assert f"| lvt | {mean:.2f} ± {deviation:.2f} |" in Path("table/table.md").read_text()
    assert rf"lvt & {mean:.2f} $\pm$ {deviation:.2f} &" in Path("table/table.tex").read_text()
    assert f"lvt,{mean}," in Path("table/table.csv").read_text()
    frame = distcl.read("table").to_dataframe()
    assert frame[["method", "seed", "final_accuracy"]].values.tolist()[:2] == [["lvt", 0, first], ["lvt", 1, second]]
    assert (len(frame), studies[0]["verdict"]) == (4, None)


@needs_data
@pytest.mark.slow
def test_published_figures_stand_only_beside_the_same_protocol():
    def figure(method, preset="paper", **values):
        found = published_result(experiment(method, "cifar100", preset, data=str(DATA / "cifar100"), **values))
        return found and found["final_accuracy"]

    assert [figure("lvt"), figure("lvt", method__alpha=2, seed=3), figure("dkt")] == [43.51, 43.51, 63.45]
    assert figure("er", memory__size=200, scenario__tasks=5) == 21.94
    assert figure("lvt", "small") is None
    assert [figure("lvt", "medium", images__mirror=False), figure("lvt", images__mirror=True)] == [43.51, None]
    for change in ({"train__epochs": 5}, {"scenario__images_per_class": 100}, {"scenario__first_task": 55}):
        assert figure("lvt", **change) is None
        assert figure("lvt", "medium", **change) is None

    def source(method, preset, **values):
        return published_result(experiment(method, "cifar100", preset, data=str(DATA / "cifar100"), **values))["source"]

    assert [figure(method, "medium") for method in ("lvt", "derpp", "dkt")] == [43.51, 36.15, 63.45]
    assert figure("lvt", memory__policy="random") is figure("lvt", "medium", method__injection_head=False) is None
    assert source("lvt", "paper") == "LVT paper"
    assert source("er", "medium") == "LVT paper; larger network, longer schedule"
    assert source("lvt", "medium") == "LVT paper; larger network, longer schedule; without distcl's additions"
    assert source("lvt", "paper", method__averaging=0.4) == "LVT paper; without distcl's additions"


def test_compare_takes_the_data_that_train_takes_and_resolves_the_same_settings():
    photos = write_class_folders("photos", dict.fromkeys(map(str, range(25)), 2))
    request = Request(photos, preset="smoke")
    configs = {each.name: each.config for each in Compare.of(request, "er,icarl", 1).plan().entrants}
    assert [config.settings.memory.size for config in configs.values()] == [25, 25]  # the preset has 20
    for name, config in configs.items():
        assert config.values == Train(replace(request, method=name)).plan().experiment.config.values
    assert cli("compare", photos, "--preset", "smoke", "--methods", "er", "--set", "memory.size=20").status == 2


def test_a_configs_copy_of_another_data_set_is_ignored_as_train_ignores_it():
    Path("config.yaml").write_text("dataset: cifar100\ndata: elsewhere\npreset: smoke\n")
    config = Compare.of(Request("digits", config="config.yaml"), "er", 1).plan().experiments[0].config
    assert (config.settings.dataset, config.settings.data) == ("digits", None)


def test_a_tuned_comparison_takes_a_space_for_all_methods_or_for_one():
    Path("all.yaml").write_text("train.lr: [0.1, 0.2]")
    Path("own.yaml").write_text("method.alpha: [0.1, 0.2]")
    request, tuning = Request("digits", preset="smoke"), SearchOptions(trials=2)
    comparison = Compare.of(request, "er,fdr", 1, tuning, ["fdr=own.yaml", "all.yaml"]).plan()
    assert [list(each.search.preview.space.dimensions) for each in comparison.entrants] == [
        ["train.lr"],
        ["method.alpha"],
    ]
    assert "not among the methods" in cli("compare", *SMOKE, "--methods", "er", "--tune", "--space", "fdr=own.yaml").err
