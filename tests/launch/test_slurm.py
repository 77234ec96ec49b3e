"""The SLURM route, on a real SLURM with two nodes. See beds/slurm.sh."""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest

import distcl
from beds import needs_programs, running_bed
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from helpers import ROOT, needs_isolation, wait_until

pytestmark = [
    pytest.mark.slow,
    needs_isolation,
    needs_programs("slurmctld", "slurmd", "munged"),
    pytest.mark.xdist_group("slurm"),
]
SHOW_RESOURCES = """
import json, pathlib, sys, time, ray
ray.init(logging_level="ERROR")
resources = ray.cluster_resources()
assert ray.get(ray.remote(num_gpus=1)(ray.get_gpu_ids).remote())
pathlib.Path(sys.argv[1]).write_text(json.dumps([resources["CPU"], resources["GPU"]]))
while not pathlib.Path("finish").exists():
    time.sleep(0.2)
"""
UNHURRIED = """
import pathlib, time
from distcl.methods.er import Er

class Unhurried(Er):
    def consolidate(self, task):
        while task.number == 3 and pathlib.Path("/run/shared/hold").exists():
            time.sleep(0.2)
        super().consolidate(task)
"""


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    with running_bed(folder, "slurm.sh", SLURM_CONF=str(folder / "slurm.conf")) as bed:
        bed.environment["PYTHONPATH"] = os.pathsep.join([str(folder / "site"), str(ROOT)])  # which jobs inherit
        yield bed


@pytest.fixture
def slurm(bed, monkeypatch):
    """In a folder that the nodes share."""
    monkeypatch.chdir(tempfile.mkdtemp(dir=bed.folder))
    yield bed
    bed.output("scancel", "--user=root")
    wait_until(lambda: not bed.output("squeue", "--noheader"), "an empty queue")


def init(slurm, nodes):
    options = ["--bucket", "/run/shared/results", "--gpu", "L4", "--max-nodes", nodes]
    assert slurm.distcl("cluster", "init", "slurm", *options).status == 0
    return Path("cluster.sh")


def state(slurm, job):
    return slurm.output("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").strip()


def test_a_submitted_run_trains_on_both_nodes_and_leaves_its_result_in_the_shared_folder(slurm):
    script = init(slurm, 2)
    script.write_text(script.read_text().replace("--cpus-per-task=8", "--cpus-per-task=1"))
    assert slurm.distcl("cluster", "up", script).status == 0
    command = "train digits --preset=smoke --method=er --workers=2 --gpus-per-worker=0 --json"
    outcome = slurm.distcl("submit", script, "--", *command.split())
    assert (len(outcome.json["matrix"]), "srun: error" in outcome.err) == (3, False)
    assert sorted(re.search(r"started on (\w+), (\w+)", outcome.err).groups()) == ["n1", "n2"]
    out = slurm.folder / Path(outcome.json["out"]).relative_to("/run/shared")
    assert (out.parent.name, distcl.read(out).matrix) == ("results", outcome.json["matrix"])


@pytest.mark.exhaustive
def test_a_two_worker_search_spans_both_nodes_and_resumes_after_a_requeue(slurm):
    script = init(slurm, 2)
    assert slurm.distcl("cluster", "up", script).status == 0
    Path("unhurried.py").write_text(UNHURRIED)
    Path("space.yaml").write_text("method.replay_share: [0.2, 0.6]\n")
    (slurm.folder / "hold").touch()
    command = "tune digits --preset=smoke --method=unhurried.py --space=space.yaml --out=/run/shared/study --json"
    # Each worker takes a whole node's share of the CPUs. The GPUs have nothing behind them.
    placement = "--workers=2 --cpus-per-worker=2 --gpus-per-worker=0 --no-verdict"
    script.write_text(script.read_text().replace("--cpus-per-task=8", "--cpus-per-task=2"))
    login = slurm.spawn("progress", "submit", script, "--", *command.split(), *placement.split())
    store = StateStore(Folder(slurm.folder / "study"))
    wait_until(lambda: store.tasks_trained() == 2 or login.poll() is not None, "two tasks")
    (job,) = slurm.distcl("cluster", "status", script, "--json").json["running"]
    assert (job["state"], job["ends"] is None) == ("running n[1-2]", False)
    slurm.output("scontrol", "requeue", job["name"])
    wait_until(lambda: state(slurm, job["name"]) == "PENDING", "the requeue")
    assert store.tasks_trained() == 2
    (slurm.folder / "hold").unlink()
    output = login.communicate(timeout=500)[0]
    progress = Path("progress").read_text()
    assert login.returncode == 0, progress
    result = json.loads(output)
    assert ([trial["state"] for trial in result["trials"]], result["tasks_trained"]) == (["complete"] * 2, 5)
    assert {tuple(sorted(nodes)) for nodes in re.findall(r"started on (\w+), (\w+)", progress)} == {("n1", "n2")}
    assert ("Resuming" in progress, "srun: error" in progress, state(slurm, job["name"])) == (True, False, "COMPLETED")


@pytest.mark.parametrize(("names", "options"), [(["first", "second"], []), (["alone"], ["--exclusive"])])
@pytest.mark.exhaustive
def test_ray_starts_with_one_gpu_on_a_node_that_has_four_shared_or_not(slurm, names, options):
    script = init(slurm, 1)
    Path("show.py").write_text(SHOW_RESOURCES)
    sbatch = ["sbatch", "--parsable", "--nodelist=n2", *options]
    jobs = [slurm.output(*sbatch, f"--output={name}.out", script, "python", "show.py", name).strip() for name in names]
    wait_until(lambda: all(map(os.path.exists, names)) or "FAILED" in [state(slurm, job) for job in jobs], "Ray")
    Path("finish").touch()
    wait_until(lambda: not slurm.output("squeue", "--noheader"), "their end")
    logs = "".join(Path(f"{name}.out").read_text() for name in names)
    assert ({state(slurm, job) for job in jobs}, "srun: error" in logs) == ({"COMPLETED"}, False), logs
    assert [json.loads(Path(name).read_text()) for name in names] == [[8, 1]] * len(names)


@pytest.mark.exhaustive
def test_two_workers_whose_gpus_do_not_work_are_named_and_train_nothing(slurm):
    outcome = slurm.distcl("submit", init(slurm, 2), "--", "train", "digits", "--preset=smoke", "--workers=2")
    assert (outcome.status, "task 1" in outcome.err) == (2, False), outcome.err
    assert re.search(r"The node n[12] has a GPU reserved that torch cannot use", outcome.err)


@pytest.mark.exhaustive
def test_a_ray_that_cannot_start_shows_its_error_and_frees_the_nodes(slurm):
    script = init(slurm, 2)
    script.write_text(script.read_text().replace('--address="$RAY_ADDRESS"', "--no-such-option"))
    outcome = slurm.distcl("submit", script, "--", "train", "cifar100", "--preset=smoke")
    assert (outcome.status, "No such option" in outcome.err, "calls it FAILED" in outcome.err) == (1, True, True), (
        outcome.err
    )
    assert "run `distcl fetch cifar100` here" in outcome.err
    assert slurm.distcl("cluster", "status", script, "--json").json["running"] == []


def test_a_queued_job_shows_why_and_is_cancelled_after_the_wait(slurm):
    script = init(slurm, 2)
    slurm.output("sbatch", "--nodelist=n1", "--exclusive", "--output=/dev/null", "--wrap=sleep 300")
    outcome = slurm.distcl("submit", script, "--wait-minutes=0.15", "--", "train", "digits", "--preset=smoke")
    assert (outcome.status, "had not begun after 0.15 min" in outcome.err) == (1, True)
    assert "Waiting up to 0.15 min for the job to begin. SLURM has it pending (Resources)" in outcome.err
    assert slurm.output("squeue", "--noheader", "--format=%j").split() == ["wrap"]
    absent = slurm.distcl("cluster", "init", "slurm", "--gpu=H100", "-o", "other.sh")
    assert (absent.status, "types: l4" in absent.err) == (2, True)
