import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import distcl
from distcl.store.formats import FORMAT
from distcl.store.state import State
from helpers import DISTCL, QUICK, SMOKE, cli, run, same_state, write_class_folders

LONG = [*SMOKE, "--set", "train.epochs=30", "--set", "train.save_seconds=0", "--cpus-per-worker", 1, "--json"]


def final_state(out):
    (path,) = Path(out, "states").iterdir()
    return State.from_bytes(path.read_bytes())


def test_help_loads_none_of_the_slow_libraries():
    outcome = run("tune", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert ("--verdict" in outcome.out, "typer" in loaded) == (True, True)
    assert loaded.isdisjoint({"torch", "ray", "optuna", "pandas", "numpy"})


@pytest.mark.slow
def test_train_works_without_ray_and_prints_the_agreed_keys():
    program = "import sys; sys.modules['ray'] = None; from distcl.cli.app import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "train", *SMOKE, "--json"], capture_output=True, check=True)
    result = json.loads(done.stdout)
    assert {"final_accuracy", "average_accuracy", "forgetting", "backward_transfer", "parameters"} <= result.keys()
    assert [len(row) for row in result["matrix"]] == [len(row) for row in result["task_il_matrix"]] == [1, 2, 3]
    assert (result["classes"], len(result["exemplars"])) == (list("012345"), 18)
    assert cli("status", result["out"], "--json").json == result


def test_without_a_gpu_the_first_line_says_that_the_preset_is_small():
    outcome = cli("train", "digits", "--gpus-per-worker", 0, "--dry-run", "--no-estimate")
    assert "small preset" in outcome.err.splitlines()[0]
    assert "preset: small" in outcome.out


def test_the_python_function_does_what_the_command_does():
    result = distcl.train("digits", preset="smoke", settings={"train.lr": 0.05}, seed=2, out="api", gpus_per_worker=0)
    assert result.matrix == cli("train", *SMOKE, "--set", "train.lr=0.05", "--seed", 2, "--json").json["matrix"]
    with pytest.raises(distcl.InputError, match=r"Did you mean train\.lr"):
        distcl.train("digits", settings={"train.rl": 1})


@pytest.mark.slow
def test_sigkill_within_a_task_and_within_a_save_loses_nothing():
    assert cli("train", *LONG, "--out", "unbroken").status == 0
    driver = subprocess.Popen([*DISTCL, "train", *map(str, LONG), "--out", "broken"])
    while not (list(Path("broken").glob("scores/*.json")) and list(Path("broken").glob("states/*.progress.*"))):
        assert driver.poll() is None
        time.sleep(0.005)
    driver.kill()
    driver.wait()
    die_in_a_save = (
        "import os, pathlib; from distcl.cli.app import main; rename = pathlib.Path.replace\n"
        "pathlib.Path.replace = lambda a, b: os.kill(os.getpid(), 9) if 'states' in str(b) else rename(a, b)\nmain()"
    )
    assert (
        subprocess.run([sys.executable, "-c", die_in_a_save, "train", *map(str, LONG), "--out", "broken"]).returncode
        == -9
    )
    assert list(Path("broken").glob("states/.*partial"))
    assert cli("train", *LONG, "--out", "broken").status == 0
    assert same_state(final_state("broken"), final_state("unbroken"))
    assert len(os.listdir("broken/scores")) == 3


def test_changed_data_on_the_same_out_is_refused():
    arguments = ["train", write_class_folders("photos", {"a": 6, "b": 6}), "--preset", "smoke", "--out", "run"]
    assert cli(*arguments).status == 0
    write_class_folders("photos", {"a": 6}, seed=1)
    outcome = cli(*arguments)
    assert outcome.status == 2
    assert "training data" in outcome.err


def test_a_run_from_a_later_format_is_refused():
    cli("train", *SMOKE, "--out", "run")
    manifest = Path("run/distcl.json")
    manifest.write_text(manifest.read_text().replace(f'"format": {FORMAT}', f'"format": {FORMAT + 1}'))
    assert "Upgrade distcl" in cli("status", "run").err


def test_a_presets_memory_grows_with_the_classes_but_the_users_own_does_not():
    arguments = ["train", write_class_folders("photos", dict.fromkeys(map(str, range(25)), 2)), *QUICK]
    assert len(cli(*arguments, "--json").json["exemplars"]) == 25
    assert cli(*arguments, "--set", "memory.size=20").status == 2
