"""Results in a bucket, on a real S3 server."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from distcl.errors import InputError, StorageError
from distcl.store import driver_lock
from distcl.store.folder import Folder
from helpers import SMOKE, needs_isolation, search, train_json, uses_ray, wait_until
from testbed import running_testbed

pytestmark = [needs_isolation, uses_ray]
QUICK_LEASE = "import distcl.store.driver_lock as lock, distcl.cli.app as app; lock.HEARTBEAT_SECONDS = 1; app.main()"
HELD_IN_TASK_2 = """
import os, pathlib, time
from distcl.methods.er import Er

class Held(Er):
    def consolidate(self, task):
        if task.number == 2 and "HOLD" in os.environ:
            hold = pathlib.Path(os.environ["HOLD"])
            hold.touch()
            while hold.exists():
                time.sleep(0.1)
        super().consolidate(task)
"""


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    with running_testbed(tmp_path_factory.mktemp("testbed")) as testbed:
        yield testbed


@pytest.mark.slow
def test_a_lease_keeps_a_second_driver_out_of_a_bucket_until_the_first_is_dead(testbed, monkeypatch):
    monkeypatch.setattr(driver_lock, "HEARTBEAT_SECONDS", 0.3)
    folder = Folder(testbed.uri("leased"))
    with driver_lock.driver_lock(folder), pytest.raises(InputError, match="Another distcl"):
        driver_lock.driver_lock(folder).__enter__()
    folder.write(driver_lock.LOCK, b"0 a-dead-driver")
    assert not driver_lock.is_live(folder)
    with driver_lock.driver_lock(folder):
        assert driver_lock.is_live(folder)


def test_a_workers_copy_of_a_folder_writes_only_while_its_driver_holds_the_lease(testbed):
    folder = Folder(testbed.uri("fenced"))
    with driver_lock.driver_lock(folder):
        workers = pickle.loads(pickle.dumps(folder / "inner"))
        workers.write("kept", b"1")
        Folder(folder.location).put(driver_lock.LOCK, b"0 a-successor")
        for change in (
            lambda: workers.write("kept", b"2"),
            lambda: workers.delete("kept"),
            lambda: workers.record("new"),
        ):
            with pytest.raises(StorageError, match="lost its lease"):
                change()
    assert (folder.read("inner/kept"), folder.read(driver_lock.LOCK)) == (b"1", b"0 a-successor")


def test_a_lease_that_ran_out_is_lost_even_if_nobody_has_taken_it_yet(testbed, monkeypatch):
    folder, now = Folder(testbed.uri("lapsed")), time.time
    with driver_lock.driver_lock(folder):
        monkeypatch.setattr(time, "time", lambda: now() + 61)
        with pytest.raises(StorageError, match="lost its lease"):
            folder.write("late", b"")


@pytest.mark.exhaustive
def test_a_driver_frozen_past_its_lease_and_its_worker_write_nothing_after_it_wakes(testbed, monkeypatch):
    out, hold = testbed.uri("frozen"), Path("hold").absolute()
    Path("held.py").write_text(HELD_IN_TASK_2)
    Path("space.yaml").write_text("method.replay_share: [0.2, 0.6]")
    command = ["tune", *SMOKE, "--method=held.py", "--space=space.yaml", "--concurrency=1", "--out", out]
    environment = os.environ | {"HOLD": str(hold)}
    with subprocess.Popen(
        [sys.executable, "-c", QUICK_LEASE, *command], env=environment, stderr=subprocess.PIPE
    ) as first:
        try:
            wait_until(hold.exists, "task 2")
            first.send_signal(signal.SIGSTOP)
            monkeypatch.setattr(driver_lock, "HEARTBEAT_SECONDS", 1)
            successor = search({"method.replay_share": [0.2, 0.6]}, out, "held.py")
            requests = testbed.folder / "s3.log"
            before = len(requests.read_text())
            hold.unlink()
            first.send_signal(signal.SIGCONT)
            errors = first.communicate(timeout=120)[1].decode()
        finally:
            first.kill()
    assert (first.returncode, "lost its lease" in errors.splitlines()[-1]) == (1, True), errors
    assert set(re.findall(r"(\w+) /results/", re.sub(r"\x1b\[[\d;]*m", "", requests.read_text()[before:]))) <= {
        "GET",
        "HEAD",
    }
    assert "HEAD /results/frozen/driver.lock" in requests.read_text()[before:]
    assert ([trial.state for trial in successor.trials], successor.tasks_trained) == (["complete"] * 2, 5)


@pytest.mark.slow
def test_overwrite_leaves_what_a_new_folder_would_have_and_the_users_own_objects(testbed, monkeypatch):
    monkeypatch.setattr(driver_lock, "HEARTBEAT_SECONDS", 2)
    used, fresh = Folder(testbed.uri("used")), Folder(testbed.uri("fresh"))
    search({"method.alpha": [1]}, used.location, test_winner=True)
    used.put("notes/todo.txt", b"mine")
    train_json("--method", "er", "--overwrite", out=used.location)
    train_json("--method", "er", out=fresh.location)
    assert used.names() == sorted([*fresh.names(), "notes"])
    assert [used.names(name) for name in ("states", "scores")] == [fresh.names(name) for name in ("states", "scores")]
    assert used.read("notes/todo.txt") == b"mine"
