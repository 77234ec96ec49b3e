"""Commands, Python functions and submitted jobs all carry out the same plan."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import distcl
from distcl import api
from distcl.cli.app import app
from distcl.cli.remote_command import bundle_for
from distcl.launch.bundle import RESULT_MARK
from distcl.workflows.table_plan import TablePlan
from distcl.workflows.training import RunPlan
from distcl.workflows.tuning import SearchPlan
from helpers import EXAMPLE_METHOD, SMOKE, cli, write_class_folders

COMMANDS = typer.main.get_command(app)
SHARED = {"preset": "smoke", "config": "mine.yaml", "seed": 7, "address": "auto", "gpus_per_worker": 0}
REQUESTS = {
    "train": {"method": "smooth.py", "workers": 2},
    "tune": {"method": "smooth.py", "space": "space.yaml", "budget": 9, "verdict_seeds": 3, "concurrency": 3},
    "compare": {"methods": "er,smooth.py", "seeds": 2, "tune": True, "trials": 2, "space": "space.yaml"},
}


class PlannedError(Exception):
    pass


def described(plan):
    keys = [each.keys for each in plan.experiments]
    return plan.facts, plan.settings(with_counts=True), plan.manifest, keys, [each[1:] for each in plan.loads()]


@pytest.fixture
def planned(monkeypatch):
    """Returns a function that calls its argument, and gives the plan that this was about to carry out."""

    def stop(plan, session):
        raise PlannedError(plan)

    for kind in (RunPlan, SearchPlan, TablePlan):
        monkeypatch.setattr(kind, "run", stop)

    def plan_of(call):
        with pytest.raises(PlannedError) as stopped:
            call()
        return stopped.value.args[0]

    return plan_of


def write_request(name):
    """The same options as keywords and as words."""
    Path("mine.yaml").write_text("scenario.classes: 4\ntrain.batch_size: 16")
    Path("space.yaml").write_text("train.lr: [0.01, 0.02, 0.04]")
    Path("smooth.py").write_text(Path(EXAMPLE_METHOD).read_text())
    options = SHARED | REQUESTS[name] | {"out": os.path.abspath("results")}
    words = [name, "digits", "--set", "train.epochs=2"]
    for option, value in options.items():
        words += [f"--{option.replace('_', '-')}", *([] if value is True else [str(value)])]
    return options | {"settings": {"train.epochs": 2}}, words


def submitted(words):
    """Unpacks the job in a folder of its own, and takes away the files that the cluster would not have."""
    bundle = bundle_for(typer.Context(COMMANDS), words, None)
    bundle.write(Path("job"))
    for name in ("mine.yaml", "space.yaml", "smooth.py"):
        Path(name).unlink()
    return bundle


@pytest.mark.parametrize("name", REQUESTS)
def test_the_command_python_and_submit_give_equal_plans(name, planned, monkeypatch):
    options, words = write_request(name)
    typed = described(planned(lambda: cli(*words)))
    assert described(planned(lambda: getattr(distcl, name)("digits", **options))) == typed

    bundle = submitted(words)
    monkeypatch.chdir("job")
    monkeypatch.setenv("DISTCL_SHIPPED_METHODS", os.path.abspath("methods"))
    sent = described(planned(lambda: cli(*bundle.arguments)))
    vars(sent[2])["command"] = typed[2].command  # a comparison's names the copies of its spaces
    assert sent == typed

    facts, settings = typed[0], typed[1]["smooth"] if name == "compare" else typed[1]
    assert (settings["seed"], settings["train"]["epochs"], settings["train"]["batch_size"]) == (7, 2, 16)
    assert (facts["classes"], facts.get("trials")) == (4, {"train": None, "tune": 3, "compare": 4}[name])
    assert not Path(facts["out"]).exists()


@pytest.mark.slow
def test_a_job_in_a_process_of_its_own_makes_the_plan_of_the_local_dry_run():
    words = [*write_request("tune")[1], "--dry-run", "--no-estimate", "--json"]
    local = cli(*words).json
    submitted(words)
    log = subprocess.check_output([sys.executable, "-m", "distcl.launch.entry"], cwd="job", text=True)
    assert json.loads(json.loads(log.partition(RESULT_MARK)[2])["output"]) == local


def test_a_submitted_table_gives_the_plan_of_the_command(planned, monkeypatch):
    write_request("train")
    variants = "{a: {method: smooth.py, space: space.yaml}, er: {config: mine.yaml}}"
    Path("table.yaml").write_text(f"settings: {{dataset: digits, preset: smoke}}\nvariants: {variants}")
    Path("mine.yaml").write_text("train.batch_size: 16")
    words = ["reproduce", "table.yaml", "--address", "auto", "--out", os.path.abspath("results")]
    typed = described(planned(lambda: cli(*words)))
    bundle = submitted(words)
    monkeypatch.chdir("job")
    monkeypatch.setenv("DISTCL_SHIPPED_METHODS", os.path.abspath("methods"))
    assert described(planned(lambda: cli(*bundle.arguments))) == typed
    assert (typed[0]["runs"], typed[0]["trials"], typed[1]["er"]["train"]["batch_size"]) == (6, 3, 16)


@pytest.mark.parametrize("name", ["train", "tune", "compare", "extend", "rename", "remove"])
def test_a_function_takes_the_options_of_its_command(name):
    *named, options = inspect.signature(getattr(api, name)).parameters.values()
    keywords = {each.name for each in named} | set(options.annotation.__args__[0].__annotations__)
    renamed = {"assignments": "settings", "spaces": "space"}
    flags = {renamed.get(each.name, each.name) for each in COMMANDS.commands[name].params}
    assert keywords == flags - {"dry_run", "estimate", "price", "as_json"}


def test_a_misspelt_or_foreign_keyword_is_refused():
    for keyword in ("overwite", "concurrency", "stored"):
        with pytest.raises(TypeError, match=keyword):
            distcl.train("digits", preset="smoke", **{keyword: 1})


def test_the_plan_keeps_its_notes():
    photos = write_class_folders("photos", {"a": 10, "b": 10})
    outcome = cli("train", photos, *SMOKE[1:], "--dry-run", "--no-estimate", "--json")
    notes = outcome.json["plan"]["notes"]
    assert any("untrained network, with only 16 images" in note for note in notes)
    assert [outcome.err.count(note) for note in notes] == [1] * len(notes)
