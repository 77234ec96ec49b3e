"""The commands on machines with one, two and eight pretend GPUs. None of this is a real GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from helpers import cli, needs_two_cpus, run, train_json, uses_ray, with_pretend_gpus, write_class_folders

PHOTOS = ["--preset", "smoke", "--set", "images.size=16"]
DIGITS = ["digits", "--preset", "smoke"]
SIGNED = """
import os, time, pathlib
from distcl.methods.er import Er

class Signed(Er):
    def consolidate(self, task):
        super().consolidate(task)
        assert self.head.weight.is_cuda
        task.diagnostics["gpu"] = gpu = int(os.environ["CUDA_VISIBLE_DEVICES"])
        pathlib.Path({folder!r}, f"gpu-{{gpu}}").touch()
        while len(list(pathlib.Path({folder!r}).glob("gpu-*"))) < {gpus}:  # so all must train at once
            time.sleep(0.1)
"""
COLLECTIVE = "from distcl.checks.doctor.collective import collective; print(collective())"


def photos(name, classes):
    return write_class_folders(name, dict.fromkeys(classes, 10))


def devices(result):
    return [each["device"] for each in result["trained_with"]]


@pytest.mark.parametrize("method", ["lvt", pytest.param("dkt", marks=pytest.mark.slow), "ridge"])
def test_a_run_trains_extends_predicts_evaluates_and_is_edited_on_a_gpu(method, pretend):
    machine = pretend("L4")
    steps = [] if method == "ridge" else ["--set", "train.min_steps=25"]
    first = cli("train", photos("old", "abcd"), *PHOTOS, "--method", method, *steps, "--out", "first", "--json")
    assert "GiB of a GPU's memory" in first.err and "falls back" not in first.err
    assert devices(first.json) == ["cuda"] * 2
    assert devices(cli("extend", "first", photos("new", "ef"), "--out", "second", "--json").json) == ["cuda"] * 3
    machine.peak = 0
    assert (len(cli("predict", "second", "new", "--json").json), machine.peak > 0) == (20, True)
    unseen = write_class_folders("unseen", {"e": 3, "f": 3}, seed=1)
    assert cli("evaluate", "second", unseen, "--json").json["images"] == 6
    assert cli("rename", "second", "e", "f", "--merge", "--out", "merged", "--json").json["classes"] == [*"abcdf"]
    assert cli("remove", "merged", "a", "--out", "fewer", "--json").json["classes"] == [*"bcdf"]
    assert machine.convolutions_in_tf32 == 0


def test_with_no_gpu_for_its_worker_extend_leaves_the_gpu_alone(pretend):
    assert cli("train", photos("old", "abcd"), *PHOTOS, "--method", "ridge", "--out", "first").status == 0
    machine = pretend("L4")
    second = cli("extend", "first", photos("new", "ef"), "--gpus-per-worker", 0, "--out", "second", "--json")
    assert (devices(second.json), machine.peak) == (["cpu"] * 3, 0)


def test_a_card_without_kernels_is_refused_for_training_and_predict_uses_the_cpu(pretend):
    train_json()
    expected = cli("predict", "run", photos("some", "a"), "--json").json
    pretend("V100")
    predicted, refused = cli("predict", "run", "some", "--json"), cli("tune", *DIGITS, "--out", "study")
    assert (predicted.json, "This runs on the CPU" in predicted.err) == (expected, True)
    assert (refused.status, Path("study").exists()) == (2, False)
    for outcome in (predicted, refused):
        assert "V100 has compute capability 7.0" in outcome.err and "build for CUDA 12.6" in outcome.err
    assert devices(train_json(out="again")) == ["cpu"] * 3


def test_a_step_that_cannot_fit_is_refused_with_the_workers_that_would(pretend):
    pretend("L4", "L4")
    large = ["train", "digits", "--method", "er", "--set", "images.size=120", "--set", "train.batch_size=400"]
    large += ["--set", "scenario.tasks=2", "--dry-run", "--no-estimate"]
    refused, accepted = cli(*large), cli(*large, "--workers", 2, "--cpus-per-worker", 0.5)
    assert (refused.status, accepted.status) == (2, 0)
    assert "the pretend L4 has room for 20.0. Give --workers 2," in refused.err


def test_on_a_mac_the_plan_says_that_its_gpu_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "does not use Apple's GPU" in " ".join(
        cli("train", *DIGITS, "--dry-run", "--no-estimate", "--json").json["plan"]["notes"]
    )


@pytest.mark.slow
@uses_ray
def test_a_search_on_one_gpu_exports_a_config_that_trains_and_exports_as_onnx():
    Path("space.yaml").write_text("method.alpha: [0.5, 2]")
    env = with_pretend_gpus("L4")
    study = run("tune", *DIGITS, "--space", "space.yaml", "--verdict-seeds", 2, "--out", "study", "--json", env=env)
    assert [each["state"] for each in study.json["trials"]] == ["complete"] * 2 and study.json["verdict"]
    assert {each["device"] for scores in StateStore(Folder("study")).all_scores() for each in scores.trained_with} == {
        "cuda"
    }
    assert run("export", "study", "-o", "best.yaml", env=env).status == 0
    assert devices(run("train", "--config", "best.yaml", "--out", "run", "--json", env=env).json) == ["cuda"] * 3
    exported = run("export", "run", "-o", "model.onnx", env=env)
    assert (exported.status, Path("model.onnx").exists()) == (0, True), exported.err


@pytest.mark.slow
@uses_ray
@needs_two_cpus
@pytest.mark.parametrize("gpus", [2, pytest.param(8, marks=pytest.mark.exhaustive)])
def test_a_run_on_all_gpus_learns_what_it_does_on_one_cpu(gpus):
    options = ["--workers", gpus, "--cpus-per-worker", 2 / gpus, "--out", "on-gpus", "--json"]
    found, expected = run("train", *DIGITS, *options, env=with_pretend_gpus(*["T4"] * gpus)).json, train_json()
    assert [(each["device"], each["workers"]) for each in found["trained_with"]] == [("cuda", gpus)] * 3
    assert [each["loss"] for each in found["history"]] == pytest.approx(
        [each["loss"] for each in expected["history"]], rel=1e-3
    )
    assert found["exemplars"] == expected["exemplars"]


@pytest.mark.slow
@uses_ray
@needs_two_cpus
def test_a_search_on_eight_gpus_has_a_trial_on_each(tmp_path):
    Path("signed.py").write_text(SIGNED.format(folder=str(tmp_path), gpus=8))
    Path("space.yaml").write_text(f"train.lr: {[n / 100 for n in range(1, 9)]}")
    options = ["--method", "signed.py", "--space", "space.yaml", "--cpus-per-worker", 0.25, "--no-verdict"]
    outcome = run("tune", *DIGITS, *options, "--out", "study", "--json", env=with_pretend_gpus(*["L4"] * 8))
    assert [each["state"] for each in outcome.json["trials"]] == ["complete"] * 8
    assert {each.history[0]["gpu"] for each in StateStore(Folder("study")).all_scores()} == set(range(8))


@pytest.mark.exhaustive
@uses_ray
@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_a_comparison_and_a_table_run(gpus):
    env = with_pretend_gpus(*["L4"] * gpus)
    for command in (["compare", *DIGITS, "--methods", "er,dkt", "--seeds", 2], ["reproduce", "online", "--smoke"]):
        methods = run(*command, "--json", env=env).json["methods"]
        assert methods and not any(each["failures"] for each in methods)


@pytest.mark.slow
@pytest.mark.parametrize("fails", ["", "yes"])
def test_the_doctors_collective_spans_all_gpus(fails):
    env = with_pretend_gpus("L4", "L4") | {"PRETEND_NCCL_FAILS": fails, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, "-c", COLLECTIVE], env=env, capture_output=True, text=True)
    assert ("cannot sum a tensor together" in done.stderr, done.stdout.strip()) == (
        bool(fails),
        "" if fails else "{'gpus': 2}",
    )


@pytest.mark.slow
def test_the_doctor_tests_the_collective_and_refuses_a_card_without_kernels():
    options = ["doctor", "--methods", "finetune", "--minutes", 0.7, "--json"]
    outcome = run(*options, env=with_pretend_gpus("L4", "V100") | {"GLOO_SOCKET_IFNAME": "lo"})
    checks = {each["check"]: each for each in json.loads(outcome.out)["checks"]}
    assert (outcome.status, checks["devices"]["outcome"], checks["collective"]["outcome"]) == (1, "failed", "failed")
    assert "cuda:1: the pretend V100 has compute capability 7.0" in checks["devices"]["reason"]
