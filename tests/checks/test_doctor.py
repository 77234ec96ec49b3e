"""`distcl doctor`, as a process of its own."""

import json
import math
import os
import subprocess
import sys
import time
from functools import partial

import pytest

from distcl.checks.doctor.suite import device_type, fastest, method_checks
from distcl.checks.runner import Check, CheckRunner, Finding
from helpers import Outcome, cli, run

PLUG_IN = """
import os, time
from distcl.kernels import cpu_kernels, cuda_kernels
from distcl.methods.lvt import Lvt

class Mine(Lvt):
    def main_phase(self, task):
        {}
        return super().main_phase(task)
"""
FAULTS = {
    "wrong": "cpu_kernels.tiled_attention = cuda_kernels.folded_attention = lambda query, key, value, *rest: value",
    "crashing": "os.abort()",
    "hanging": "time.sleep(999)",
}


def plug_in(name, tmp_path):
    (tmp_path / f"{name}.py").write_text(PLUG_IN.format(FAULTS[name]))
    return str(tmp_path / f"{name}.py")


def process_id():
    return {"id": os.getpid()}


def doctor(*options, longest_timing, env):
    """The command in a process of its own, without the timings that take more than so many seconds."""
    program = f"""
from distcl.checks.doctor import suite
from distcl.cli.app import main
timings = suite.timings
suite.timings = lambda *arguments: [each for each in timings(*arguments) if each.seconds <= {longest_timing}]
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "doctor", *options], capture_output=True, text=True, env=env)
    return Outcome(done.returncode, done.stdout, done.stderr)


def checks_of(outcome):
    return {each["check"]: each for each in json.loads(outcome.out)["checks"]}


@pytest.mark.parametrize(
    "longest_timing", [pytest.param(5, marks=pytest.mark.slow), pytest.param(120, marks=pytest.mark.exhaustive)]
)
def test_it_passes_here_without_ray_or_data_and_names_the_fastest_settings(tmp_path, longest_timing):
    (tmp_path / "ray.py").write_text("raise ImportError('there is no Ray here')")
    env = os.environ | {"PYTHONPATH": str(tmp_path), "DISTCL_CACHE": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    outcome = doctor("--methods", "lvt,dytox", "--json", longest_timing=longest_timing, env=env)
    checks, best = checks_of(outcome), outcome.json["fastest"]
    passed = {name for name, each in checks.items() if each["outcome"] == "passed"}
    assert passed >= {"libraries", "driver", "devices", "lvt, fast paths", "dytox, fast paths", "lvt, eager"}
    rates = [each["facts"].get("images_a_second", 0) for name, each in checks.items() if name.startswith("lvt")]
    assert best["lvt"]["images_a_second"] == max(rates) > 0
    assert set(checks["devices"]) == {"check", "outcome", "reason", "facts", "seconds"}
    assert "fastest  lvt:" in outcome.err and not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_the_runner_replaces_its_process_after_a_crash_or_a_hang_but_not_after_a_wrong_kernel(tmp_path):
    process = Check("process", process_id)
    with CheckRunner() as runner:
        ids = [runner.run(process).facts["id"]]
        wrong = runner.run(*method_checks([plug_in("wrong", tmp_path)], device_type(runner)))
        ids.append(runner.run(process).facts["id"])
        crashing = runner.run(Check("crashing", os.abort))
        ids.append(runner.run(process).facts["id"])
        runner.patience = 0.1
        hanging = runner.run(Check("hanging", partial(time.sleep, 999)))
        runner.patience = math.inf
        ids.append(runner.run(process).facts["id"])
    assert ids[0] == ids[1] and len(set(ids)) == 3
    assert [each.outcome for each in (wrong, crashing, hanging)] == ["failed"] * 3
    assert "_kernels falls back to eager torch, since its features differ" in wrong.reason
    assert "crashed its process" in crashing.reason and "--minutes" in hanging.reason


@pytest.mark.exhaustive
def test_a_wrong_kernel_a_crash_and_a_hang_each_fail_and_stop_no_other_check(tmp_path):
    methods = [plug_in("crashing", tmp_path), "dytox", plug_in("wrong", tmp_path), plug_in("hanging", tmp_path)]
    outcome = run("doctor", "--methods", ",".join(methods), "--json", env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert outcome.status == 1
    crashing, sound, wrong, hanging = (each for name, each in checks_of(outcome).items() if name.endswith("fast paths"))
    assert [each["outcome"] for each in (crashing, sound, wrong, hanging)] == ["failed", "passed", "failed", "failed"]
    assert "crashed its process" in crashing["reason"] and "--minutes" in hanging["reason"]
    assert "_kernels falls back to eager torch, since its features differ" in wrong["reason"]


@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_fails_the_driver_check(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.82\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    outcome = doctor("--methods", "dytox", longest_timing=0, env=env)
    assert outcome.status == 1
    assert "FAILED   driver: torch cannot use the GPUs of driver 470.82" in outcome.out
    assert "passed   devices" in outcome.out


def test_the_fastest_is_chosen_for_each_method_among_those_that_passed():
    def timing(method, **facts):
        return Finding("", "passed" if facts else "failed", None, {"method": method, **facts})

    findings = [timing("er", images_a_second=rate) for rate in (90.0, 1000.0, 200.0)]
    assert fastest([*findings, timing("lvt")]) == {"er": {"method": "er", "images_a_second": 1000.0}}


@pytest.mark.parametrize(("option", "value"), [("--methods", "lvt,dtk"), ("--minutes", "0"), ("--minutes", "nan")])
def test_bad_options_are_refused_before_any_check(option, value):
    outcome = cli("doctor", option, value)
    assert (outcome.status, outcome.out) == (2, "")
