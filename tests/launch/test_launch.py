"""Cluster files, and the commands that distcl gives the clouds' tools. Those tools are stand-ins here."""

import base64
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from distcl.launch import tools
from distcl.launch.bundle import ENTRYPOINT, Bundle
from helpers import ROOT, cli, needs, needs_isolation, uses_rays_port, wait_until
from testbed import SITECUSTOMIZE, quiet_home

CHOICES = {
    "aws": "--bucket my-results --region eu-west-1 --gpu a100 --max-nodes 3",
    "gcp": "--bucket gs://my-results/a --region europe-west4-c --gpu A100 --max-nodes 3 --project my-project",
    "kubernetes": "--bucket my-results --image registry.example/distcl:1 --gpu NVIDIA-L4 --max-nodes 3",
    "slurm": "--bucket /scratch/results --gpu a100 --max-nodes 3",
}


def init(kind):
    assert cli("cluster", "init", kind, *CHOICES[kind].split(), "-o", "my cluster").status == 0
    return Path("my cluster")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes programs that log their arguments and then run a script. No real tool of that name is reachable."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setattr(tools, "tool_environment", lambda: os.environ | {"PATH": str(folder)})

    def make(name, script=""):
        header = f"#!/bin/bash\nPATH={shlex.quote(str(folder) + ':' + os.environ['PATH'])}\n"
        (folder / name).write_text(f'{header}echo {name} "$@" >> {tmp_path}/calls\n{script}\n')
        (folder / name).chmod(0o755)

    return make


def calls():
    return Path("calls").read_text().splitlines() if Path("calls").exists() else []


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("aws", "up to 3 spot p4d.24xlarge workers, 24 GPUs in all"),
        ("gcp", "up to 3 spot a2-highgpu-1g workers, 3 GPUs in all"),
        ("kubernetes", "up to 3 worker pods with 1 GPU each"),
        ("slurm", "3 nodes with GPUs a100:1 each"),
    ],
)
def test_init_writes_a_file_that_passes_check_and_a_bare_one_names_its_placeholders(kind, limit):
    outcome = cli("cluster", "check", init(kind))
    assert (outcome.status, limit in outcome.out) == (0, True), outcome.err
    assert "exists" in cli("cluster", "init", kind, "-o", "my cluster").err
    cli("cluster", "init", kind, "-o", "bare")
    outcome = cli("cluster", "check", "bare")
    assert (outcome.status, "replace CHANGE-ME-BUCKET" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("aws", "idle_timeout_minutes", "idle_minutes", "'idle_minutes' was unexpected"),
        ("aws", "max_workers: 3", "max_workers: many", "max_workers: 'many' is not of type"),
        ("aws", "head_node_type: head", "head_node_type: boss", "head_node_type is boss"),
        ("aws", "auth_mode: token", "auth_mode: disabled", "auth_mode must be token"),
        ("aws", "s3://my-results/distcl", "results", "no shared storage"),
        ("aws", "IamInstanceProfile: {Name: distcl-worker}", "", "cannot reach the results bucket"),
        ("aws", "rayproject/ray:", "rayproject/ray:1", "this machine's Ray and Python"),
        (
            "aws",
            "  type: aws\n",
            "  type: aws\n  security_group: {GroupName: g, IpPermissions: [{FromPort: 8265, IpRanges: [0.0.0.0/0]}]}\n",
            "opens port 8265 to the internet",
        ),
        ("gcp", "europe-west4-c", "us-east1-c", "not in provider.region"),
        ("kubernetes", "{mode: token}", "{}", "authOptions.mode must be token"),
        ("kubernetes", "ClusterIP", "LoadBalancer", "open beyond"),
        ("kubernetes", "s3://my-results/distcl", "/data", "does not mount /data"),
        ("slurm", "\n", "\r\n", "Unix line ends"),
        ("slurm", "\nfi\n", "\n", "syntax error"),
    ],
)
def test_check_finds(kind, old, new, message):
    path = init(kind)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    outcome = cli("cluster", "check", path)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize("option", ["--region=$(x)", "--bucket=a: b", "--name=A B", "--gpu=K80", "--project=abc"])
def test_init_refuses_a_choice_that_cannot_be_right(option):
    assert cli("cluster", "init", "aws", option).status == 2
    assert not os.listdir()


@pytest.mark.parametrize("kind", ["aws", "gcp"])
def test_rays_own_launcher_accepts_the_file(kind):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load(init(kind).read_text()))
    validate_config(config)
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert "torch==" in config["worker_setup_commands"][0]


def test_the_roles_template_passes_cfn_lint():
    from cfnlint.api import lint

    assert lint((ROOT / "clusters/aws-roles.yaml").read_text()) == []


@needs(shutil.which("shellcheck"), "shellcheck")
def test_the_slurm_script_passes_shellcheck():
    assert subprocess.run(["shellcheck", init("slurm")]).returncode == 0


def test_up_shows_its_limits_asks_and_runs_what_the_dry_run_printed(stand_in, monkeypatch):
    path = init("aws")
    planned = cli("cluster", "up", path, "--dry-run").out.splitlines()
    for name in ("ray", "ssh", "rsync"):
        stand_in(name)
    assert "Install the AWS CLI" in cli("cluster", "up", path, "--yes").err
    stand_in("aws")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    declined = cli("cluster", "up", path)
    assert (declined.status, "up to 3 spot" in declined.err, calls()) == (2, True, [])
    assert cli("cluster", "up", path).status == 0
    assert calls() == [" ".join(shlex.split(line)) for line in planned]
    assert [call.split()[1] for call in calls()] == ["sts", "s3api", "cloudformation", "up"]
    assert cli("cluster", "down", path).status == 0
    assert calls()[-1] == f"ray down --yes {path.absolute()}"
    stand_in("aws", "echo Unable to locate credentials >&2; exit 253")
    outcome = cli("cluster", "up", path, "--yes")
    assert (outcome.status, "Run `aws configure`" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune digits --set train.rl=1", "Did you mean train.lr"),
        ("tune digits --out here", "must outlive the job"),
        ("tune cifar100 --data copy", "Data does not travel"),
        ("tune digits --space absent.yaml", "neither a file"),
        ("tune digits --overwrite", "may restart a job"),
        ("status x", "submit runs tune, train, compare"),
    ],
)
def test_submit_refuses_a_bad_command_before_anything_starts(command, message, stand_in):
    stand_in("kubectl")
    outcome = cli("submit", init("kubernetes"), "--", *command.split())
    assert (outcome.status, message in outcome.err, calls()) == (2, True, [])


def test_a_rayjob_carries_the_bundle_to_every_pod_and_its_status_comes_back(stand_in):
    stand_in(
        "kubectl",
        """case $1 in
        create) cat > created.json;;
        get) echo '{"status": {"jobDeploymentStatus": "Failed"}}';;
        logs) echo progress; echo 'distcl-result {"status": 2, "output": "result"}';;
        esac""",
    )
    Path("space.yaml").write_text("method.alpha: [1, 2]")
    outcome = cli("submit", init("kubernetes"), "--", "tune", "digits", "--space", "space.yaml")
    assert (outcome.status, outcome.out, outcome.err.splitlines()[-1]) == (2, "result", "progress")
    config_map, job = json.loads(Path("created.json").read_text())["items"]
    cluster, environment = job["spec"]["rayClusterSpec"], yaml.safe_load(job["spec"]["runtimeEnvYAML"])
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        pod = group["template"]["spec"]
        assert [volume["configMap"]["name"] for volume in pod["volumes"]] == [config_map["metadata"]["name"]]
        assert environment["working_dir"] == f"file://{pod['containers'][0]['volumeMounts'][0]['mountPath']}/job.zip"
    assert json.loads(environment["env_vars"]["DISTCL_POSSIBLE_NODES"]) == [{"CPU": 6, "GPU": 1}] * 3
    zipfile.ZipFile(io.BytesIO(base64.b64decode(config_map["binaryData"]["job.zip"]))).extractall()
    sent = json.loads(Path("job/job.json").read_text())
    assert sent["results"] == "s3://my-results/distcl"
    assert Path("job", sent["arguments"][-1]).read_text() == "method.alpha: [1, 2]"
    assert Path("job/distcl/search_spaces/lvt-paper.yaml").exists()


def test_a_job_that_is_to_end_its_cluster_does_so_after_its_result_even_if_it_failed(stand_in, tmp_path):
    stand_in("ray")
    Bundle(["status", "absent"], tear_down=True).write(tmp_path / "job")
    environment = os.environ | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "DISTCL_DOWN_DELAY": "0"}
    done = subprocess.run([sys.executable, *ENTRYPOINT[1:]], cwd="job", env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[0]) == (2, "distcl-result")
    wait_until(lambda: len(calls()) == 2, "the teardown", 20)
    assert ["--workers-only" in call for call in calls()] == [True, False]


@needs_isolation
@pytest.mark.slow
@uses_rays_port
def test_the_slurm_script_starts_a_real_ray_and_runs_the_job(stand_in, tmp_path):
    path = init("slurm")
    path.write_text(path.read_text().replace("/scratch/results", "/run/results"))
    Path("sitecustomize.py").write_text(SITECUSTOMIZE)
    variables = quiet_home(tmp_path / "home") | {"TESTBED_ADDRESS": "127.0.0.1", "PYTHONPATH": str(tmp_path)}
    variables |= {
        "SLURM_JOB_NODELIST": "x",
        "SLURM_JOB_NUM_NODES": "1",
        "SLURM_CPUS_PER_TASK": "1",
        "RAY_TMPDIR": "/run",
    }
    exports = " ".join(shlex.quote(f"{name}={value}") for name, value in variables.items() if name != "PATH")
    stand_in("scontrol", "echo localhost")
    stand_in("srun", f'while [[ $1 == --* ]]; do shift; done; exec {Path(sys.executable).parent}/"$@" >/dev/null')
    stand_in("squeue")
    # The process namespace ends Ray with the script, as SLURM would.
    allocation = f"env {exports} PATH={tmp_path}/bin:{variables['PATH']} unshare --pid --fork --mount-proc --kill-child"
    stand_in("sbatch", f'cd "${{2#*=}}"; {allocation} bash "${{@:4}}" > ../7.log 2>&1; echo "7;main"')
    outcome = cli("submit", path, "--", "train", "digits", "--preset", "smoke", "--json")
    assert outcome.json["out"].startswith("/run/results/run-digits-lvt-smoke")
