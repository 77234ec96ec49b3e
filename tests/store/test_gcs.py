"""Results over gs://, on an emulator of Google Cloud Storage."""

import subprocess
import sys

import pytest

from distcl.store import driver_lock
from helpers import cli, interrupt_when, needs_isolation, search, wait_until
from testbed import answers

PORT = 9023
STUDY = f"gs://anonymous@results/study?scheme=http&endpoint_override=127.0.0.1:{PORT}&retry_limit_seconds=3"
GRID = {"method.alpha": [0.5, 1, 2]}


@pytest.fixture
def emulator():
    options = ["--host=127.0.0.1", f"--port={PORT}", "--in-memory", "--default-bucket=results", "--quiet"]
    with subprocess.Popen([sys.executable, "-m", "gcp_storage_emulator", "start", *options]) as server:
        wait_until(lambda: answers("127.0.0.1", PORT), "the emulator")
        yield
        server.kill()


@needs_isolation
@pytest.mark.slow
def test_a_study_is_written_resumed_and_exported(emulator, monkeypatch):
    monkeypatch.setattr(driver_lock, "HEARTBEAT_SECONDS", 1)
    with pytest.raises(KeyboardInterrupt):
        search(GRID, STUDY, watch=interrupt_when(lambda planner: planner.runs[1].scores.tasks == 2))
    assert cli("status", STUDY, "--json").json["tasks_trained"] == 4
    resumed, local = search(GRID, STUDY), search(GRID)
    assert (resumed.trials, resumed.tasks_trained) == (local.trials, 7)
    assert cli("export", STUDY).out == cli("export", "study").out.replace(local.out, STUDY) != ""
