"""Searches and runs on a real embedded Ray."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import distcl
from distcl.cluster.compute import Allocation, this_machine
from distcl.cluster.runtime import ray_session
from distcl.methods.registry import BUILT_IN
from helpers import (
    DATA,
    DISTCL,
    EXAMPLE_METHOD,
    ROOT,
    SMOKE,
    cli,
    needs,
    needs_data,
    needs_isolation,
    run,
    search,
    uses_ray,
)

pytestmark = [needs(this_machine()[0]["CPU"] >= 2, "two CPUs"), uses_ray]
GRID = {"method.alpha": [0.5, 1, 2], "method.r0": [0.1, 1]}


def test_concurrent_trials_share_task_1_and_score_as_serial_ones_do():
    import ray  # noqa: F401  (as a caller may have, before distcl sets Ray's variables)

    before = set(psutil.Process().children(recursive=True))
    distcl.tune("digits", preset="smoke", space={"method.alpha": [1], "method.r0": [1]}, out="first", gpus_per_worker=0)
    result = distcl.tune("digits", preset="smoke", space=GRID, out="second", gpus_per_worker=0)
    assert (result.trials, result.tasks_trained) == (search(GRID).trials, 13)
    assert set(psutil.Process().children(recursive=True)) <= before


def test_every_method_runs_on_two_workers_a_users_own_too():
    methods = ",".join([*BUILT_IN, EXAMPLE_METHOD])
    outcome = run("compare", *SMOKE, "--methods", methods, "--seeds", 1, "--workers", 2, "--out", "two", "--json")
    assert [(each["seeds"], each["failures"]) for each in outcome.json["methods"]] == [([0], [])] * 8
    assert "ray" not in outcome.err.lower()
    alone = cli("train", *SMOKE, "--method", "er", "--json").json
    together = cli("status", "two/er/seed-0", "--json").json
    assert together["exemplars"] == alone["exemplars"]
    assert together["history"][0]["loss"] == pytest.approx(alone["history"][0]["loss"], rel=1e-3)


@needs_data
@needs(shutil.which("strace"), "strace")
def test_a_pruned_two_worker_search_on_cifar100_stays_on_loopback_and_its_export_trains():
    Path("space.yaml").write_text("method.distillation: [0.5, 1, 2, 4, 8]\ntrain.lr: [0.002]\n")
    options = ["--data", DATA / "cifar100", "--method", "dkt", "--preset", "smoke", "--gpus-per-worker", 0]
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", "trace"]
    arguments = [*options, "--space", "space.yaml", "--workers", 2, "--prune", "--out", "study", "--json"]
    result = run("tune", "cifar100", *arguments, prefix=trace).json
    assert sorted(trial["state"] for trial in result["trials"]) == ["complete"] * 2 + ["pruned"] * 3
    calls = re.findall(r'(connect|bind|sendto)\(.*?htons\((\d+)\).*?"([\d.:a-f]+)"', Path("trace").read_text())
    # Binding port 0 without listening is how Ray finds a free port.
    addresses = {address for call, port, address in calls if (call, port) != ("bind", "0")}
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "53" not in {port for _, port, _ in calls}
    assert cli("export", "study", "-o", "best.yaml").status == 0
    assert len(cli("train", "--config", "best.yaml", "--json").json["matrix"]) == 3


def test_closing_ends_a_crew_that_still_waits_for_its_workers():
    with ray_session(None) as scratch:
        from distcl.cluster.worker_group_pool import (
            WorkerGroupPool,  # imports Ray, which must follow the session's variables
        )

        too_many = int(this_machine()[0]["CPU"]) + 1
        pool = WorkerGroupPool(Allocation(workers=too_many, cpus=1, gpus=0), scratch, embedded=True)
        assert pool.acquire(1) is None
        pool.close()
        assert [group.thread.is_alive() for group in pool.groups] == [False]


def listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # Ray ends idle workers at any moment
            addresses |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return addresses


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_ctrl_c_exits_130_and_leaves_no_process(workers):
    command = [*DISTCL, "tune", *SMOKE, "--set", "train.epochs=50", "--out", "study"]
    command += ["--workers", str(workers), "--gpus-per-worker", "0"]
    driver = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not list(Path("study").glob("scores/*.json")):
        assert driver.poll() is None
        time.sleep(0.1)
    processes = psutil.Process(driver.pid).children(recursive=True)
    listening = listening_addresses(processes)
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    log = driver.communicate(timeout=60)[1]
    assert listening
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert (driver.returncode, log.splitlines()[-1]) == (130, "Interrupted. The same command resumes.")
    assert "Traceback" not in log
    assert not [process for process in processes if process.is_running() and process.status() != "zombie"]


@needs_isolation
def test_a_full_disk_stops_the_search_with_one_message_and_it_resumes():
    os.mkdir("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "none", "disk"], check=True)
    try:
        Path("space.yaml").write_text("".join(f"{key}: {values}\n" for key, values in GRID.items()))
        full = run("tune", *SMOKE, "--space", "space.yaml", "--out", "disk/study")
        assert full.status == 1
        assert "No space left on device" in full.err.splitlines()[-1]
        subprocess.run(["mount", "-o", "remount,size=50m", "disk"], check=True)
        resumed = search(GRID, "disk/study")
        assert (resumed.trials, resumed.tasks_trained) == (search(GRID).trials, 13)
    finally:
        subprocess.run(["umount", "-l", "disk"], check=True)


@needs(sys.platform == "linux", "Linux")
def test_killing_the_driver_or_a_worker_loses_nothing():
    command = [sys.executable, ROOT / "benchmarks/faults.py", "--kills", "2", "--searches", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "killed a driver" in done.stdout
    assert "killed a worker" in done.stdout
