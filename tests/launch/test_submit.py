"""Submitted searches on a real Ray cluster of three nodes, with results on a real S3 server."""

import os
import re
from pathlib import Path

import pytest

from distcl.launch.ray_jobs import RayJobs
from distcl.search.results import read_study
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from helpers import cli, needs_isolation, run, uses_ray, wait_until
from testbed import JOBS_URL, running_testbed

pytestmark = [pytest.mark.slow, needs_isolation, uses_ray]
METHOD = """
import os, time, distcl
from distcl.methods.er import Er
from pace import SECONDS

assert "TESTBED_ADDRESS" not in os.environ or "working_dir" in distcl.__file__, "not the distcl that was shipped"

class Unhurried(Er):
    def consolidate(self, task):
        time.sleep(SECONDS)
        super().consolidate(task)
"""


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    with running_testbed(tmp_path_factory.mktemp("testbed")) as testbed:
        testbed.start_cluster()
        yield testbed


def submission(out):
    Path("my method.py").write_text(METHOD)
    Path("pace.py").write_text("SECONDS = 2")
    Path("space $(x).yaml").write_text("method.replay_share: [0.2, 0.6]\n")
    # The images stream from the head's cache, which the other nodes do not have.
    Path("config.yaml").write_text("preset: smoke\nmethod: my method.py\ntrain.epochs: 2\nimages.resident_mb: 0\n")
    options = ["--config", "config.yaml", "--space", "space $(x).yaml", "--workers", 2, "--out", out, "--json"]
    return ["tune", "digits", "--no-verdict", *options]


def wait_for_trainings(out, count, job):
    def reached():
        snapshot = RayJobs(JOBS_URL).poll(job)
        assert not snapshot.ending, snapshot.log
        return StateStore(Folder(out)).tasks_trained() >= count and snapshot.log

    return wait_until(reached, f"{count} trainings")


def test_a_submission_without_the_token_is_refused(testbed, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
    outcome = run("submit", JOBS_URL, "--", *submission(testbed.uri("no")), env=environment | {"HOME": str(tmp_path)})
    assert outcome.status == 2
    assert "token is missing or wrong" in outcome.err


@pytest.mark.exhaustive
def test_a_folder_that_the_nodes_do_not_share_is_refused_and_the_status_comes_back(testbed):
    outcome = cli("submit", JOBS_URL, "--", *submission("/run/node/study"))
    assert outcome.status == 2
    assert "does not share /run/node/study" in outcome.err
    assert "task 1" not in outcome.err


def test_a_search_across_nodes_survives_the_loss_of_one_and_exports_from_outside(testbed):
    out = testbed.uri("study")
    job = cli("submit", JOBS_URL, "--detach", "--", *submission(out)).out.strip()
    nodes = set(re.search(r"started on (\w+), (\w+)", wait_for_trainings(out, 1, job)).groups())
    assert len(nodes) == 2
    testbed.lose(max(nodes - {"head"}))
    outcome = cli("submit", JOBS_URL, "--attach", job)
    assert "lost a worker" in outcome.err
    assert ([trial["state"] for trial in outcome.json["trials"]], outcome.json["tasks_trained"]) == (
        ["complete"] * 2,
        5,
    )
    assert cli("status", out, "--json").json["best"] == outcome.json["best"]
    assert cli("export", out, "-o", "best.yaml").status == 0
    assert len(cli("train", "--config", "best.yaml", "--json").json["matrix"]) == 3


@pytest.mark.exhaustive
def test_a_new_cluster_resumes_a_lost_ones_search_without_repeating_a_task(testbed):
    out = testbed.uri("resumed")
    job = cli("submit", JOBS_URL, "--detach", "--", *submission(out)).out.strip()
    wait_for_trainings(out, 2, job)
    testbed.lose_cluster()
    before = StateStore(Folder(out)).tasks_trained()
    testbed.start_cluster()
    outcome = cli("submit", JOBS_URL, "--", *submission(out))
    assert ([trial["state"] for trial in outcome.json["trials"]], outcome.json["tasks_trained"]) == (
        ["complete"] * 2,
        5,
    )
    assert before < 5
    assert "Resuming" in outcome.err


@pytest.mark.exhaustive
def test_a_stopped_job_frees_its_cpus_and_its_study(testbed):
    out = testbed.uri("stopped")
    job = cli("submit", JOBS_URL, "--detach", "--", *submission(out)).out.strip()
    wait_for_trainings(out, 1, job)
    assert cli("submit", JOBS_URL, "--stop", job).status == 0
    assert cli("submit", JOBS_URL, "--attach", job).status == 130
    assert not read_study(Folder(out)).live
    # Three workers need every CPU of the cluster.
    options = ["--preset", "smoke", "--workers", 3, "--out", testbed.uri("run"), "--json"]
    assert len(cli("submit", JOBS_URL, "--", "train", "digits", *options).json["matrix"]) == 3


@pytest.mark.exhaustive
def test_a_table_travels_with_the_files_that_it_names(testbed):
    submission("unused")
    Path("table.yaml").write_text("""
seeds: 1
settings: {dataset: digits, scenario.classes: 4}
config: config.yaml
variants:
  mine: {method: my method.py, space: "space $(x).yaml", trials: 2}
  er:
""")
    outcome = cli("submit", JOBS_URL, "--", "reproduce", "table.yaml", "--out", testbed.uri("table"), "--json")
    found = [(each["method"], each["seeds"], bool(each["tuned"])) for each in outcome.json["methods"]]
    assert found == [("mine", [0], True), ("er", [0], False)]
