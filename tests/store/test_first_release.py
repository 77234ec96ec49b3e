"""Work that the first release itself begins, finished by today's code. Both run here, so they round alike."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from distcl.search.results import read_study
from distcl.store.folder import Folder
from distcl.store.state import State
from helpers import FIRST_METHODS, ROOT, SMOKE, cli, resolved, same_state, search, write_class_folders

COMMIT = "49a0ced"
has_commit = shutil.which("git") and not subprocess.run(["git", "-C", ROOT, "cat-file", "-e", COMMIT]).returncode
pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("first release"),
    pytest.mark.skipif(not has_commit, reason=f"needs the commit {COMMIT}"),
]

LONG = {"train.epochs": 20, "train.save_seconds": 0, "train.momentum": 0.5, "train.lr": 0.01}
GRID = {"method.alpha": [0.5, 2], "method.r0": [0.1, 1]}
OWN = {"file": "own/balanced.py", "module": "balanced:Balanced"}
IN_CI = ["lvt", *OWN]
FURTHER = [method for method in FIRST_METHODS if method not in IN_CI]
PROGRAM = f"""
import contextlib, sys, torch
from distcl.api.comparing import Comparison
from distcl.api.request import Request
from distcl.api.session import Session
from distcl.api.training import Run
from distcl.api.tuning import Search
from distcl.methods.recipe import as_layer
from distcl.search.options import SearchOptions
from distcl.training.dispatch import Dispatcher, run_here

class Here(Session):
    def carry_out(self, planner, single_job=False):
        run_here(Dispatcher(planner, lambda: self.watch(planner)), use_gpu=False)

def carry_out(plan, stop=lambda works: False):
    def watch(planner):
        if stop(planner.works):
            raise KeyboardInterrupt
    with contextlib.suppress(KeyboardInterrupt):
        plan.carry_out(Here(None, watch))

def request(method, out, settings={{}}):
    return Request("digits", method, "smoke", assignments=as_layer(settings, ""), out=out)

torch.set_num_threads(1)
for name in sys.argv[1:]:
    method = {OWN}.get(name, name)
    carry_out(Run.plan(request(method, "smoke-" + name)))
    carry_out(Run.plan(request(method, "whole-" + name, {LONG})))
    carry_out(Run.plan(request(method, "part-" + name, {LONG})), lambda works: works[0].furthest > (2, 25))
"""
STUDIES_AND_COMPARISON = f"""
carry_out(Run.plan(request({OWN["file"]!r}, None)))
carry_out(Search.plan(request("lvt", "whole-study"), {GRID}, SearchOptions()))
carry_out(Search.plan(request("lvt", None), {GRID}, SearchOptions()), lambda works: works[2].scores.tasks == 2)
carry_out(Comparison.plan(request(None, "comparison"), "er", 1, None))
"""


def run_first_release(folder, program, names):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "release"), str(folder / "own")])}
    subprocess.run([sys.executable, "-c", program, *names], cwd=folder, env=environment, check=True)
    assert json.loads((folder / f"smoke-{names[0]}/distcl.json").read_text())["format"] == 1


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", "--prefix=release/", COMMIT])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "own").mkdir()
    shutil.copy(ROOT / "tests/methods/first_release_method.py", folder / OWN["file"])
    run_first_release(folder, PROGRAM + STUDIES_AND_COMPARISON, IN_CI)
    return folder


def cases(names):
    return [pytest.param(name, marks=[] if name in IN_CI else pytest.mark.exhaustive) for name in names]


@pytest.fixture
def name(request, written):
    """A method that the first release has run."""
    if not (written / f"smoke-{request.param}").exists():
        run_first_release(written, PROGRAM, FURTHER)
    return request.param


@pytest.fixture(autouse=True)
def there(written, own_directory, monkeypatch):
    monkeypatch.chdir(written)
    monkeypatch.syspath_prepend(written / "own")


def last_state(folder):
    (path,) = Path(folder, "states").iterdir()
    return path.name, State.from_bytes(path.read_bytes())


def assert_same_end(folder, expected):
    (key, state), (expected_key, expected_state) = last_state(folder), last_state(expected)
    assert key == expected_key
    assert same_state(state, expected_state)


def unrevised(method):
    if resolved(method).revision > 1:
        pytest.skip("its results have been corrected since")
    return method


@pytest.mark.parametrize("name", cases(FIRST_METHODS), indirect=True)
def test_its_smoke_settings_give_its_weights_memory_and_scores_bit_for_bit(name):
    settings = json.loads(Path(f"smoke-{unrevised(name)}/distcl.json").read_text())["settings"]
    Path("config.json").write_text(json.dumps({"format": 1, **settings}))
    assert cli("train", "--config", "config.json", "--gpus-per-worker", 0, "--out", f"new-{name}").status == 0
    assert_same_end(f"new-{name}", f"smoke-{name}")


@pytest.mark.parametrize("name", cases([*FIRST_METHODS, *OWN]), indirect=True)
def test_a_run_that_it_left_within_a_task_ends_as_its_own_does(name, improve_presets):
    improve_presets()
    assert list(Path(f"part-{name}/states").glob("*.progress.*"))
    command = ["train", *SMOKE, "--method", unrevised(OWN.get(name, name)), "--out", f"part-{name}", "--json"]
    outcome = cli(*command)
    assert [task["device"] for task in outcome.json["trained_with"]] == [None, "cpu", "cpu"]
    assert ("recorded no imported module" in outcome.err) == (name == "module")
    assert_same_end(f"part-{name}", f"whole-{name}")
    assert cli(*command).json == outcome.json


def test_a_study_that_it_left_is_found_and_ends_as_its_own_does(improve_presets):
    improve_presets()
    (folder,) = Path("distcl-out").glob("study-*")
    assert read_study(Folder(folder)).waiting == 1
    resumed, whole = search(None, None, unrevised("lvt")), read_study(Folder("whole-study"))
    assert (resumed.out, resumed.trials, resumed.tasks_trained) == (str(folder.absolute()), whole.trials, 9)


def test_its_comparison_opens_and_its_tables_are_known_unless_the_user_has_edited_them():
    (er,) = cli("status", "comparison", "--json").json["methods"]
    assert er["metrics"]["weighted_average_accuracy"] == {"mean": None, "deviation": None, "values": []}
    command = ["compare", *SMOKE, "--methods", "finetune", "--seeds", 1, "--overwrite", "--out"]
    assert cli(*command, shutil.copytree("comparison", "unedited")).status == 0
    table = shutil.copytree("comparison", Path("edited")) / "table.csv"
    table.write_bytes(edited := table.read_bytes().replace(b"\ner,", b"\nreplay,"))
    assert ("needs the name table.csv" in cli(*command, "edited").err, table.read_bytes()) == (True, edited)


def test_its_comparison_takes_another_seed_and_another_method():
    (before,) = cli("status", shutil.copytree("comparison", "more"), "--json").json["methods"]
    methods = f"{unrevised('er')},finetune"
    er, finetune = cli("compare", *SMOKE, "--methods", methods, "--seeds", 2, "--out", "more", "--json").json["methods"]
    assert er["seeds"] == finetune["seeds"] == [0, 1]
    assert er["metrics"]["final_accuracy"]["values"][0] == before["metrics"]["final_accuracy"]["mean"]


def test_its_runs_of_a_users_method_open_and_are_found():
    photos, (folder,) = write_class_folders("photos", {"a": 2}), Path("distcl-out").glob("run-*")
    labels = cli("predict", "whole-file", photos, "--json").json
    assert cli("predict", "whole-module", photos, "--json").json == labels
    assert cli("train", *SMOKE, "--method", unrevised(OWN["file"]), "--json").json["out"] == str(folder.absolute())
    original = Path(OWN["file"]).read_text()
    Path(OWN["file"]).write_text(original + "# a comment\n")
    try:
        assert cli("predict", folder, photos).status == 0  # the rerun stored a copy to compare with
        assert "keeps no copy" in cli("predict", "whole-file", photos).err
        assert cli("predict", "whole-file", photos, "--trust-code", "--json").json == labels
    finally:
        Path(OWN["file"]).write_text(original)
