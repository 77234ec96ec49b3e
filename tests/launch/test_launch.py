"""Cluster files, and what is refused before any tool runs. The other files here run the real tools."""

import email
import io
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from distcl.launch import cloud, submit
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.machines import Machine, this_user
from distcl.launch.providers import open_cluster
from distcl.launch.providers.slurm import Slurm
from distcl.launch.template import Choices
from helpers import ROOT, cli, needs

CHOICES = {
    "aws": "--bucket my-results --region eu-west-1 --gpu a100 --max-nodes 3",
    "gcp": "--bucket gs://my-results/a --region europe-west4-c --gpu A100 --max-nodes 3 --project my-project",
    "kubernetes": "--bucket my-results --image registry.example/distcl:1 --gpu NVIDIA-L4 --max-nodes 3",
    "slurm": "--bucket /scratch/results --gpu a100 --max-nodes 3",
}


def init(kind):
    assert cli("cluster", "init", kind, *CHOICES[kind].split(), "--name=distcl", "-o", "my cluster").status == 0
    return Path("my cluster")


def calls():
    return Path("calls").read_text().splitlines() if Path("calls").exists() else []


@pytest.fixture
def listed(monkeypatch):
    """Sets the machines that the cloud lists, for as long as the file `machines` exists."""

    def set_machines(*machines):
        Path("machines").touch()
        monkeypatch.setattr(cloud, "running_machines", lambda config: list(machines) * os.path.exists("machines"))

    return set_machines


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
        ("aws", "IamInstanceProfile: {Name: distcl-eu-west-1-worker}", "", "cannot reach the results bucket"),
        ("aws", "rayproject/ray:", "rayproject/ray:1", "this machine's Ray and Python"),
        (
            "aws",
            "  type: aws\n",
            "  type: aws\n  security_group: {GroupName: g, IpPermissions: [{FromPort: 8265, IpRanges: [0.0.0.0/0]}]}\n",
            "opens port 8265 to the internet",
        ),
        ("gcp", "europe-west4-c", "us-east1-c", "not in provider.region"),
        ("gcp", "zones/europe-west4-c", "zones/europe-west4-a", "a diskType is in europe-west4-a"),
        ("aws", "max_hours: 24", "max_hours: 1 day", "max_hours must be a number above 0"),
        ("aws", "max_hours: 24", "max_hours: .inf", "max_hours must be a number above 0"),
        ("aws", "  image:", "  worker_image:", "docker.image is missing"),
        ("aws", "price: unknown", "price: $0,98", "with no currency"),
        ("kubernetes", "activeDeadlineSeconds: 86400", "activeDeadlineSeconds: 0", "must be a number above 0"),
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


@pytest.mark.parametrize(
    "option",
    ["--region=$(x)", "--bucket=a: b", "--name=A B", "--gpu=K80", "--project=abc", "--max-hours=0", "--price=-1"],
)
def test_init_refuses_a_choice_that_cannot_be_right(option):
    assert cli("cluster", "init", "aws", option).status == 2
    assert not os.listdir()


@pytest.mark.parametrize("kind", ["aws", "gcp", "kubernetes"])
def test_choices_that_look_like_other_yaml_values_stay_text(kind):
    project = ["--project=null"] * (kind == "gcp")
    assert cli("cluster", "init", kind, "--name=no", "--image=1.10", "--bucket=my-results", *project).status == 0
    file = ClusterFile.read(Path("cluster.yaml"))
    assert (file.name, "'image': '1.10'" in str(file.document), cli("cluster", "check").status) == ("no", True, 0)


def test_a_slurm_script_keeps_its_folder_as_text_or_refuses_it(monkeypatch):
    folder = "/scratch/{{ name }} $(touch ran) 'é #1"
    assert cli("cluster", "init", "slurm", "--bucket", folder).status == 0
    assert ClusterFile.read(Path("cluster.sh")).results == folder
    assert [line[0] for line in Path("cluster.sh").read_text().splitlines() if "touch ran" in line] == ["#"]
    os.mkdir("two\nlines")
    monkeypatch.chdir("two\nlines")
    assert [cli("cluster", "init", "slurm", "--bucket", each).status for each in ("here", "/a  #b", "/a ")] == [2] * 3


@pytest.mark.parametrize(
    ("kind", "old", "new", "ending"),
    [
        ("aws", ".*(max_hours|price):.*", "", "ray down --yes"),
        ("gcp", ".*(max_hours|price|diskType):.*", "", "ray down --yes"),
        ("kubernetes", ".*(activeDeadlineSeconds|backoffLimit|price):.*", "", "distcl/cluster=distcl"),
        ("slurm", r'--num-gpus="\S*', '--num-gpus="${SLURM_GPUS_ON_NODE:-0}"', "scancel --name=distcl"),
    ],
)
def test_a_file_of_the_first_release_starts_nothing_and_still_ends_its_cluster(
    kind, old, new, ending, stand_in, listed
):
    for name in ("aws", "gcloud", "kubectl", "sbatch", "scancel", "ssh", "rsync"):
        stand_in(name)
    stand_in("ray", "rm machines")
    listed(Machine("i-1", True, "head", "up-to-date", None, None))
    path = init(kind)
    path.write_text(re.sub(old, new, path.read_text()))
    for command in (["cluster", "up", path, "--yes"], ["submit", path, "--down", "--", "tune", "digits"]):
        outcome = cli(*command)
        assert (outcome.status, "write a new one with `distcl cluster init`" in outcome.err, calls()) == (2, True, [])
    assert ("--down has not ended distcl" in outcome.err) == (kind in ("aws", "gcp"))
    assert (cli("cluster", "down", path).status, ending in calls()[-1]) == (0, True)


@pytest.mark.parametrize(("kind", "hours"), [("aws", 4.5), ("gcp", 4.5), ("kubernetes", 13.5), ("slurm", 4.5)])
def test_check_shows_the_most_machine_hours_and_money(kind, hours):
    cli("cluster", "init", kind, *CHOICES[kind].split(), "--max-hours=1.5", "--price=2", "-o", "priced")
    assert f"up to {hours} machine-hours, or {2 * hours:.2f} at 2 an hour" in cli("cluster", "check", "priced").out


@pytest.mark.parametrize(
    ("time", "hours"),
    [("90", 1.5), ("30:00", 0.5), ("2:30:00", 2.5), ("1-6", 30), ("1-0:30", 24.5), ("0", None), ("infinite", None)],
)
def test_each_way_of_writing_slurms_time(time, hours):
    Path("script").write_text(f"#SBATCH --job-name=a\n#SBATCH --nodes=1\n#SBATCH --time={time}\n")
    assert open_cluster(Path("script")).limits().hours == pytest.approx(hours)


@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1))
def test_any_user_gets_a_valid_name_and_label(user):
    with mock.patch("getpass.getuser", lambda: user):
        assert Choices(kind="aws", name=Choices(kind="aws").name).name.startswith("distcl")
        assert re.fullmatch(r"[a-z0-9_-]{1,63}", this_user())


def test_colleagues_get_different_clusters_by_default(monkeypatch):
    for user in ("Ada.L", "bo"):
        monkeypatch.setenv("LOGNAME", user)
        cli("cluster", "init", "aws", "-o", user)
    assert [ClusterFile.read(Path(user)).name for user in ("Ada.L", "bo")] == ["distcl-ada-l", "distcl-bo"]


@pytest.mark.parametrize("kind", ["aws", "gcp"])
def test_the_autoscalers_own_reader_gets_an_image_and_commands_for_a_worker(kind):
    from ray.autoscaler.v2.instance_manager.config import FileConfigReader

    path = init(kind)
    launched = shlex.split(cli("cluster", "up", path, "--dry-run").out.splitlines()[-1])[-1]
    for file in (launched, path):
        config = FileConfigReader(file).get_cached_autoscaling_config()
        assert [config.get_docker_config(node)["image"][-3:] for node in ("head", "gpu")] == ["cpu", "gpu"]
        assert config.get_node_type_configs()["gpu"].min_worker_nodes == 0
        assert "torch==" in config.get_worker_setup_commands("gpu")[0]
        assert ("pd-balanced" in str(config.get_cloud_node_config("gpu"))) == (kind == "gcp")


def test_an_aws_machine_keeps_its_own_user_data_and_logs_in_to_ecr():
    registry = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
    cli("cluster", "init", "aws", "--image", f"{registry}/distcl:1")
    cluster = open_cluster(Path("cluster.yaml"))
    config = cluster.file.editable()
    config["available_node_types"]["gpu"]["node_config"]["UserData"] = own = "#cloud-config\npackages: [htop]\n"
    cluster.adapt_config(config, tags={}, ends=1234)
    parts = email.message_from_string(config["available_node_types"]["gpu"]["node_config"]["UserData"]).get_payload()
    assert ("-lt 1234" in parts[0].get_payload(), parts[1].get_payload()) == (True, own)
    assert config["initialization_commands"] == [
        f"aws ecr get-login-password --region eu-west-1 | docker login --username AWS --password-stdin {registry}"
    ]


def test_the_head_may_change_only_machines_with_its_clusters_tag():
    head = yaml.safe_load((ROOT / "clusters/aws-roles.yaml").read_text())["Resources"]["HeadRole"]["Properties"]
    assert head["ManagedPolicyArns"] == [{"Ref": "Results"}]
    statements = head["Policies"][0]["PolicyDocument"]["Statement"]
    on_machines = [each for each in statements if "ec2:" in str(each["Action"]) and "Resource" in each]
    assert [each["Action"] for each in on_machines if "Condition" not in each] == ["ec2:DescribeInstances"]


def test_the_roles_template_passes_cfn_lint():
    from cfnlint.api import lint

    assert lint((ROOT / "clusters/aws-roles.yaml").read_text()) == []


@needs(shutil.which("shellcheck"), "shellcheck")
def test_the_slurm_script_passes_shellcheck():
    assert subprocess.run(["shellcheck", init("slurm")]).returncode == 0


def test_up_shows_its_limits_asks_and_runs_what_the_dry_run_printed(stand_in, monkeypatch):
    path = init("aws")
    monkeypatch.setattr(cloud, "running_machines", lambda config: [])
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
    assert cli("cluster", "down", path, "--dry-run").out.splitlines()[-1] == f"ray down --yes '{path.absolute()}'"
    stand_in("aws", "echo Unable to locate credentials >&2; exit 253")
    outcome = cli("cluster", "up", path, "--yes")
    assert (outcome.status, "Run `aws configure`" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune digits --set train.rl=1", "Did you mean train.lr"),
        ("tune digits --out here", "must outlive the job"),
        ("tune cifar100 --data copy", "Data does not travel"),
        ("train cifar100 --method ridge --set model.weights=net.pth", "Weights do not travel"),
        ("tune digits --space absent.yaml", "neither a file"),
        ("tune digits --overwrite", "may restart a job"),
        ("status x", "submit runs tune, train, compare"),
    ],
)
def test_submit_refuses_a_bad_command_before_anything_starts(command, message, stand_in):
    stand_in("kubectl")
    outcome = cli("submit", init("kubernetes"), "--", *command.split())
    assert (outcome.status, message in outcome.err, calls()) == (2, True, [])


@pytest.mark.parametrize(
    ("owner", "state", "status", "message"),
    [
        (this_user(), "up-to-date", 0, "is up already"),
        (this_user(), "setting-up", 2, "is still starting"),
        ("colleague", "up-to-date", 2, "colleague already has a cluster"),
    ],
    ids=["running", "starting", "a colleague's"],
)
def test_up_leaves_existing_machines_alone(stand_in, listed, owner, state, status, message):
    for name in ("aws", "ray", "ssh", "rsync"):
        stand_in(name)
    listed(Machine("i-1", True, "head", state, owner, None))
    outcome = cli("cluster", "up", init("aws"), "--yes")
    assert (outcome.status, message in outcome.err) == (status, True), outcome.err
    assert [call.split()[1] for call in calls()] == ["sts", "s3api"]


def test_a_failed_up_ends_the_head_that_it_started(stand_in, listed):
    for name in ("aws", "ssh", "rsync"):
        stand_in(name)
    stand_in("ray", 'if [ "$1" = up ]; then touch machines; exit 1; else rm machines; fi')
    listed(Machine("i-1", True, "head", "update-failed", this_user(), None))
    os.remove("machines")
    outcome = cli("cluster", "up", init("aws"), "--yes")
    assert (outcome.status, calls()[-1].startswith("ray down"), "No machine of" in outcome.err) == (1, True, True)


def test_down_asks_before_it_ends_a_colleagues_cluster(stand_in, listed, monkeypatch):
    for name in ("aws", "ssh", "rsync"):
        stand_in(name)
    stand_in("ray", "rm machines")
    listed(Machine("i-1", True, "head", "up-to-date", "colleague", None))
    path = init("aws")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    declined = cli("cluster", "down", path)
    assert (declined.status, "started by colleague" in declined.err, os.path.exists("machines")) == (2, True, True)
    assert (cli("cluster", "down", path).status, os.path.exists("machines")) == (0, False)


def test_down_fails_for_as_long_as_the_cloud_lists_a_machine(stand_in, listed):
    for name in ("aws", "ray", "ssh", "rsync"):
        stand_in(name)
    listed(Machine("i-1", True, "head", "", None, None))
    outcome = cli("cluster", "down", init("aws"))
    assert (outcome.status, "still costs money, and has no limit" in outcome.err) == (1, True)


def test_a_mistyped_command_with_down_says_that_the_cluster_still_runs():
    outcome = cli("submit", init("aws"), "--down", "--", "tune", "digits", "--set", "train.rl=1")
    assert (outcome.status, "distcl cluster down 'my cluster'" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("gres", "asked", "written"),
    [("", "L4", "l4"), ("gpu:A100:4(S:0-1)", "a100", "A100"), ("gpu:nvidia_l4:1,gpu:l40s:2", "L4", "nvidia_l4")],
)
def test_a_slurm_gpu_is_spelt_as_the_site_spells_it(stand_in, gres, asked, written):
    stand_in("sinfo", f"echo '{gres}'")
    cli("cluster", "init", "slurm", "--gpu", asked)
    assert f"--gpus-per-node={written}:1\n" in Path("cluster.sh").read_text()


def test_attaching_to_a_queued_job_stops_it_only_when_given_a_wait(stand_in, monkeypatch):
    stand_in("squeue", 'if [ "$(grep -c squeue calls)" -lt 4 ]; then echo "PENDING|(Priority)"; fi')
    stand_in("scancel")
    monkeypatch.setattr(submit, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(Slurm, "queue_minutes", 1e-9)
    path = init("slurm")
    for options, stopped in (([], False), (["--wait-minutes=1e-9"], True)):
        Path("calls").write_text("")
        assert cli("submit", path, "--attach", 7, *options).status == 1
        assert ("scancel 7" in calls()) == stopped


def test_every_aws_machine_powers_off_at_the_time_in_its_tag_and_is_then_deleted():
    config = yaml.safe_load(open_cluster(init("aws")).write_launcher_config().read_text())
    machines = [node["node_config"] for node in config["available_node_types"].values()]
    assert [machine["InstanceInitiatedShutdownBehavior"] for machine in machines] == ["terminate", "terminate"]
    for machine in machines:
        tags = {tag["Key"]: tag["Value"] for tag in machine["TagSpecifications"][-1]["Tags"]}
        assert f"-lt {tags['distcl-ends']} ] || /sbin/poweroff" in machine["UserData"]


def test_slurm_takes_a_sites_partition_account_and_gpus():
    site = ["--partition", "gpu,gpu-long", "--account", "lab.42", "--gpus-per-node", 4]
    assert cli("cluster", "init", "slurm", *CHOICES["slurm"].split(), *site).status == 0
    cluster = open_cluster(Path("cluster.sh"))
    options = [cluster.file.document[name] for name in ("partition", "account", "gpus-per-node", "cpus-per-task")]
    assert (options, cluster.limits().gpus, list(cluster.problems())) == (
        ["gpu,gpu-long", "lab.42", "a100:4", "16"],
        12,
        [],
    )


@pytest.mark.parametrize(
    "options", ["aws --partition gpu", "gcp --gpus-per-node 2", "slurm --account $(id)", "slurm --gpus-per-node 0"]
)
def test_a_slurm_option_that_is_wrong_or_misplaced_is_refused(options):
    outcome = cli("cluster", "init", *options.split())
    assert (outcome.status, options.split()[1] in outcome.err, os.listdir()) == (2, True, [])


@pytest.mark.parametrize(
    ("kind", "gpus"),
    [("aws", [("A100", 39)]), ("gcp", [("A100", 39)]), ("kubernetes", [("L4", 22)]), ("slurm", [("A100", 79)])],
)
def test_each_kind_of_file_tells_its_gpus_memory(kind, gpus):
    assert open_cluster(init(kind)).gpus() == gpus


@pytest.mark.slow
def test_submit_refuses_a_step_that_the_clusters_gpus_cannot_hold_before_it_starts_anything():
    command = ["submit", init("kubernetes"), "--dry-run", "--", "train", "imagenet1000", "--data=/data", "--method=dkt"]
    refused, accepted = cli(*command), cli(*command, "--workers=2")
    assert (refused.status, "the L4 has room for 20.0. Give --workers 2" in refused.err) == (2, True)
    assert (accepted.status, bool(re.search(r"Each worker needs about 1[67]\.\d GiB", accepted.err))) == (0, True)
