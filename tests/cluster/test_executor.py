"""Searches and runs as Ray Tune trials, all on one embedded Ray."""

import os
import subprocess
from pathlib import Path

import pytest

import distcl
from distcl.methods.finetune import Finetune
from distcl.plugins.registry import BUILT_IN
from helpers import (
    EXAMPLE_METHOD,
    SMOKE,
    cli,
    needs_isolation,
    needs_two_cpus,
    search,
    train_json,
    uses_ray,
    write_method,
)

pytestmark = [needs_two_cpus, uses_ray, pytest.mark.usefixtures("shared_ray")]
GRID = {"method.alpha": [0.5, 1, 2], "method.r0": [0.1, 1]}


@pytest.mark.parametrize(
    ("space", "options", "trainings"),
    [
        ({"method.alpha": [0.5, 2]}, {"verdict": False}, 5),
        pytest.param(GRID, {"verdict": True, "verdict_seeds": 2}, 13, marks=pytest.mark.exhaustive),
    ],
    ids=["two trials", "a grid and its verdict"],
)
def test_concurrent_trials_share_task_1_score_as_serial_ones_do_and_tell_tune(monkeypatch, space, options, trainings):
    from ray.tune import Tuner

    fits, fit = [], Tuner.fit
    monkeypatch.setattr(Tuner, "fit", lambda tuner: fits.append(fit(tuner)))
    result = distcl.tune("digits", preset="smoke", space=space, out="concurrent", gpus_per_worker=0, **options)
    expected = search(space, **options)
    assert (result.trials, result.tasks_trained, result.verdict) == (expected.trials, trainings, expected.verdict)
    reported = {each.config["name"]: (each.config["method.alpha"], each.metrics["score"]) for each in fits[0]}
    assert reported == {f"trial {each.number}": (each.params["method.alpha"], each.score) for each in result.trials}


@pytest.mark.slow
@pytest.mark.parametrize("built_in", [["er"], pytest.param(BUILT_IN, marks=pytest.mark.exhaustive)], ids=["er", "all"])
def test_methods_run_on_two_workers_a_users_own_too(built_in):
    methods = ",".join([*built_in, EXAMPLE_METHOD])
    outcome = cli("compare", *SMOKE, "--methods", methods, "--seeds", 1, "--workers", 2, "--out", "two", "--json")
    assert [(each["seeds"], each["failures"]) for each in outcome.json["methods"]] == [([0], [])] * (len(built_in) + 1)
    alone, together = train_json("--method", "er"), cli("status", "two/er/seed-0", "--json").json
    assert together["exemplars"] == alone["exemplars"]
    assert together["history"][0]["loss"] == pytest.approx(alone["history"][0]["loss"], rel=1e-3)


@needs_isolation
@pytest.mark.slow
def test_a_full_disk_stops_the_search_with_one_message_and_it_resumes():
    os.mkdir("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "none", "disk"], check=True)
    try:
        Path("space.yaml").write_text("".join(f"{key}: {values}\n" for key, values in GRID.items()))
        full = cli("tune", *SMOKE, "--space", "space.yaml", "--out", "disk/study")
        assert full.status == 1
        assert "No space left on device" in full.err.splitlines()[-1]
        subprocess.run(["mount", "-o", "remount,size=50m", "disk"], check=True)
        resumed = search(GRID, "disk/study")
        assert (resumed.trials, resumed.tasks_trained) == (search(GRID).trials, 13)
    finally:
        subprocess.run(["umount", "-l", "disk"], check=True)


@pytest.mark.slow
def test_compare_in_python_gives_what_the_command_stores():
    options = {"preset": "smoke", "seeds": 2, "settings": {"scenario.classes": 4}, "gpus_per_worker": 0}
    result = distcl.compare("digits", methods=["ridge", Finetune], out="table", **options)
    assert [(each.method, each.seeds) for each in result.methods] == [("ridge", [0, 1]), ("finetune", [0, 1])]
    assert result == distcl.read("table")
    with pytest.raises(distcl.DistclError, match="2 of the runs failed"):
        distcl.compare("digits", methods="er", **options | {"settings": {"train.lr": 1e30}})


@pytest.mark.slow
@pytest.mark.parametrize(
    "workers, faults",
    [
        (1, ["sleep"]),
        *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in [(1, ["freeze", "exit"]), (2, ["sleep"])]),
    ],
)
def test_trials_that_hang_freeze_or_exit_fail_and_the_rest_go_on(workers, faults):
    code = {"sleep": "time.sleep(1e6)", "freeze": "os.kill(os.getpid(), signal.SIGSTOP)", "exit": "sys.exit(0)"}
    by_rate = (
        f"[{', '.join(f'lambda: {code[fault]}' for fault in faults)}, int][round(100 * self.settings.train.lr) - 1]()"
    )
    method = write_method(loss=f"if task.number == 2 and task.group.rank == task.group.size - 1: {by_rate}")
    Path("space.yaml").write_text(f"train.lr: {[rate / 100 for rate in range(1, len(faults) + 2)]}")
    options = ["--space", "space.yaml", "--set", "train.stall_minutes=0.1", "--workers", workers, "--no-verdict"]
    outcome = cli("tune", *SMOKE, "--method", method, *options, "--json")
    *failed, sound = sorted(outcome.json["trials"], key=lambda trial: trial["params"]["train.lr"])
    assert f"trial {failed[0]['number']} has made no progress for 0.05 min, in a step of task 2" in outcome.err
    assert sound["state"] == "complete"
    for fault, trial in zip(faults, failed, strict=True):
        assert ("mine.py, line 7" if fault == "exit" else "It hung 2 times") in trial["reason"]
