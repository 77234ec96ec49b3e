"""Who may write to a folder, and what --overwrite deletes."""

import os
import shutil
from pathlib import Path

import pytest

from distcl.errors import InputError
from distcl.store.driver_lock import driver_lock
from distcl.store.folder import Folder
from helpers import SMOKE, cli, search, train_json, write_class_folders

TINY = ["--set", "images.size=8"]
ER = ["--method", "er", *TINY]


def search_er(out="study", seed=0, **options):
    return search({"method.replay_share": [0.2, 0.6]}, out, "er", {"images.size": 8, "seed": seed}, **options)


def files(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def test_overwrite_leaves_what_a_new_folder_would_have_and_the_users_own_files():
    search_er("out", test_winner=True)
    assert cli("report", "out").status == 0
    Path("out/notes").mkdir()
    Path("out/notes/todo.txt").touch()
    train_json(*ER, "--overwrite", out="out")
    train_json(*ER, out="fresh")
    assert files("out") == files("fresh") | {"notes/todo.txt"}


def test_overwrite_empties_a_comparisons_runs_but_no_other_run_inside_it():
    compare = ["compare", *SMOKE, *TINY, "--methods", "er", "--out", "table", "--seeds"]
    assert cli(*compare, 2).status == 0
    other = train_json(*ER, out="table/er/mine")
    assert cli(*compare, 1, "--set", "train.lr=0.05", "--overwrite").status == 0
    assert sorted(os.listdir("table/er")) == ["mine", "seed-0"]
    assert (len(os.listdir("table/er/seed-0/scores")), cli("status", "table/er/mine", "--json").json) == (3, other)


def test_overwrite_deletes_nothing_in_a_dry_run_after_bad_input_or_under_another_driver():
    search_er()
    before = files("study")
    plan = cli(
        "tune",
        *SMOKE,
        "--method",
        "er",
        "--trials",
        2,
        "--out",
        "study",
        "--overwrite",
        "--dry-run",
        "--no-estimate",
        "--json",
    )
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
    best = search_er(test_winner=True).best.number
    outcome = cli(
        "extend", f"study/winner-{best}", write_class_folders("new", {"a": 6}), "--out", "study", "--overwrite"
    )
    assert (outcome.status, "must be outside" in outcome.err) == (2, True)


def test_results_still_own_their_folder_after_its_states_and_scores_are_deleted():
    train_json(*ER)
    search_er()
    for folder in ("run/states", "run/scores", "study/states", "study/scores"):
        shutil.rmtree(folder)
    assert "seed: 0 there, 1 now" in cli("train", *SMOKE, *ER, "--seed", 1, "--out", "run").err
    with pytest.raises(InputError, match="seed: 0 there, 1 now"):
        search_er(seed=1)


def test_a_folder_whose_run_or_extension_diverged_at_once_takes_other_settings():
    diverging = ["--set", "train.lr=1e30", "--set", "train.clip=0", "--set", "train.epochs=3"]
    assert cli("train", *SMOKE, *ER, *diverging, "--out", "run").status == 1
    assert train_json(*ER)["history"][0]["steps"] == 3
    extend = ["extend", "run", write_class_folders("new", {"a": 6}), "--out", "more"]
    assert [cli(*extend, *options).status for options in (diverging, ["--set", "train.min_steps=3"])] == [1, 0]
