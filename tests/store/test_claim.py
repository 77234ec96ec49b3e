"""Who may write to a folder, and what --overwrite deletes."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from distcl.errors import InputError
from distcl.experiment.resolved_config import as_layer
from distcl.store.driver_lock import driver_lock
from distcl.store.folder import Folder
from distcl.workflows.comparing import Comparison
from distcl.workflows.request import Request
from helpers import SMOKE, cli, in_process, search, train_json, write_class_folders


def files(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def test_overwrite_leaves_what_a_new_folder_would_have_and_the_users_own_files():
    search({"method.alpha": [1, 2]}, "out", test_winner=True)
    cli("report", "out")
    Path("out/notes").mkdir()
    Path("out/notes/todo.txt").touch()
    train_json("--overwrite", out="out")
    train_json(out="fresh")
    assert files("out") == files("fresh") | {"notes/todo.txt"}


def test_overwrite_empties_a_comparisons_runs_but_no_other_run_inside_it():
    request = Request("digits", preset="smoke", out="table")
    Comparison.plan(request, "er", 2, None).run(in_process(request.compute))
    other = train_json(out="table/er/mine")
    changed = replace(request, overwrite=True, assignments=as_layer({"train.lr": 0.05}, "test"))
    Comparison.plan(changed, "er", 1, None).run(in_process(request.compute))
    assert sorted(os.listdir("table/er")) == ["mine", "seed-0"]
    assert (len(os.listdir("table/er/seed-0/scores")), cli("status", "table/er/mine", "--json").json) == (3, other)


def test_overwrite_deletes_nothing_in_a_dry_run_after_bad_input_or_under_another_driver():
    search({"method.alpha": [1]})
    before = files("study")
    plan = cli("tune", *SMOKE, "--method", "er", "--trials", 2, "--out", "study", "--overwrite", "--dry-run", "--json")
    assert plan.json["plan"]["trials"] == 2
    assert cli("train", *SMOKE, "--set", "memory.size=1", "--out", "study", "--overwrite").status == 2
    with driver_lock(Folder("study")):
        assert "Another distcl" in cli("train", *SMOKE, "--out", "study", "--overwrite").err
    assert files("study") == before


def test_overwrite_refuses_folders_that_are_not_distcls():
    Path("mine/states").mkdir(parents=True)
    Path("mine/states/ohio.txt").touch()
    assert cli("train", *SMOKE, "--out", "mine", "--overwrite").status == 2
    assert files("mine") == {"states/ohio.txt"}


def test_extend_cannot_overwrite_the_folder_that_holds_its_parent():
    best = search({"method.alpha": [1]}, test_winner=True).best.number
    outcome = cli(
        "extend", f"study/winner-{best}", write_class_folders("new", {"a": 6}), "--out", "study", "--overwrite"
    )
    assert (outcome.status, "must be outside" in outcome.err) == (2, True)


def test_results_still_own_their_folder_after_its_states_and_scores_are_deleted():
    train_json()
    search({"method.alpha": [1]})
    for folder in ("run/states", "run/scores", "study/states", "study/scores"):
        shutil.rmtree(folder)
    assert cli("train", *SMOKE, "--seed", 1, "--out", "run").status == 2
    with pytest.raises(InputError, match="seed: 0 there, 1 now"):
        search({"method.alpha": [1]}, settings={"seed": 1})


def test_a_folder_whose_run_or_extension_diverged_at_once_takes_other_settings():
    diverging = ["--set", "train.lr=1e30", "--set", "train.clip=0", "--set", "train.epochs=3"]
    assert cli("train", *SMOKE, *diverging, "--out", "run").status == 1
    assert train_json()["history"][0]["steps"] == 3
    extend = ["extend", "run", write_class_folders("new", {"a": 6}), "--out", "more"]
    assert [cli(*extend, *options).status for options in (diverging, [])] == [1, 0]
