"""Jobs that hang, in the driver's own process. cluster/test_executor.py has those on Ray."""

import subprocess
import sys
from pathlib import Path

import pytest

import distcl
from distcl.scheduling import stall_watch
from distcl.scheduling.planner import ScheduledRun
from distcl.store.folder import Folder
from helpers import SMOKE, cli, experiment, search, write_method

LIMIT = ["--set", "train.stall_minutes=0.01"]
SLEEPS = "time.sleep(1e6)"


def test_a_run_that_hangs_is_warned_of_tried_again_and_then_fails_with_the_place():
    method = write_method(loss=f"if task.number == 2: {SLEEPS}")
    outcome = cli("train", *SMOKE, *LIMIT, "--method", method, "--out", "run")
    *_, warning, retry, _, _, error = outcome.err.splitlines()
    assert outcome.status == 1
    assert warning.startswith("run has made no progress for 0.005 min, in a step of task 2")
    assert "is stopped, and resumes from its last stored state" in retry
    assert f"({Path(method).resolve()}, line 7). If it is only slow, raise train.stall_minutes." in error
    assert cli("status", "run", "--json").json["failure"]["kind"] == "stalled"


def test_a_hang_that_does_not_repeat_costs_nothing_but_time():
    method = write_method(loss=f"if task.number == 2 and not os.path.exists('once'): os.mkdir('once'); {SLEEPS}")
    first, second = (cli("train", *SMOKE, *LIMIT, "--method", method, "--out", out, "--json") for out in "ab")
    assert ("is stopped" in first.err, "is stopped" in second.err) == (True, False)
    assert first.json["matrix"] == second.json["matrix"]


def test_a_slow_task_end_has_longer_and_one_that_goes_on_working_has_no_limit():
    slow = "if task.number == 1: time.sleep(0.8); [(task.features(task.rows[:2]), time.sleep(0.2)) for _ in range(12)]"
    outcome = cli("train", *SMOKE, *LIMIT, "--method", write_method(consolidate=slow))
    assert (outcome.status, "is stopped" in outcome.err) == (0, False)


def test_trials_that_share_a_task_that_hangs_do_not_each_wait_for_it():
    method = write_method(loss=f"open('tries', 'a').write('x'); {SLEEPS}", base="Lvt")
    with pytest.raises(distcl.DistclError, match="It hung 2 times"):
        search({"method.alpha": [1, 2, 3]}, method=method, settings={"train.stall_minutes": 0.01})
    assert Path("tries").read_text() == "xx"


@pytest.mark.parametrize("minutes, looks, is_stalled", [(1, 31, True), (1, 29, False), (0, 1000, False)])
def test_time_in_which_the_driver_is_suspended_does_not_count(monkeypatch, minutes, looks, is_stalled):
    hours = iter(range(0, 10**7, 3600))
    monkeypatch.setattr(stall_watch, "time", type("Clock", (), {"monotonic": lambda: next(hours)}))
    watch, job = (
        stall_watch.StallWatch(),
        ScheduledRun("a", experiment(train__stall_minutes=minutes), Folder("a"), 3, 3),
    )
    watch.heard(job, stepping=True)
    assert any(watch.look() for _ in range(looks)) == is_stalled


@pytest.mark.slow
def test_a_hang_that_ignores_signals_ends_the_process():
    method = write_method(loss=f"signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG]); {SLEEPS}")
    program = "from distcl.scheduling import executor; executor.GRACE_SECONDS = 1; import distcl.__main__"
    command = [sys.executable, "-c", program, "train", *SMOKE, *LIMIT, "--method", method]
    outcome = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert outcome.returncode == 1
    assert "cannot be stopped, so the process ends" in outcome.stderr.splitlines()[-1]
