"""The AWS route, through the real AWS CLI and Ray's real launcher, autoscaler and SSH tunnel. See beds/aws.sh."""

import json
import re
import shlex
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from beds import needs_programs, running_bed
from helpers import ROOT, needs_isolation, wait_until

pytestmark = [
    pytest.mark.slow,
    needs_isolation,
    needs_programs("aws", "sshd", "cron", "rsync"),
    pytest.mark.xdist_group("aws"),
]
FULL_SEARCH = "tune cifar100 --budget 300"
# The bed's GPUs exist only in the cluster file.
SMOKE_SEARCH = "tune digits --preset smoke --trials 2 --no-verdict --gpus-per-worker 0"


@pytest.fixture
def aws(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aws")
    with running_bed(folder, "aws.sh", AWS_ENDPOINT_URL="http://172.31.255.254:5000", TMPDIR=str(folder)) as bed:
        yield bed


def instances(aws):
    """Each instance's role and state, by the AWS CLI's account."""
    query = "Reservations[].Instances[].[Tags[?Key=='ray-node-type']|[0].Value, State.Name]"
    listing = aws.output("aws", "ec2", "describe-instances", "--region=us-west-2", "--query", query)
    return sorted(map(tuple, json.loads(listing)))


def wait_until_all_have_ended(aws):
    wait_until(lambda: time.sleep(3) or {state for _, state in instances(aws)} == {"terminated"}, "the end")


def all_calls(aws):
    return list(map(json.loads, (aws.folder / "calls.jsonl").read_text().splitlines()))


def calls_from_machines(aws):
    return [call for call in all_calls(aws) if call["signer"].startswith("i-")]


def init(aws, *options):
    aws.output("aws", "s3", "mb", "s3://my-results", "--region", "us-west-2")
    assert aws.distcl("cluster", "init", "aws", "--bucket", "my-results", *options).status == 0


def up(aws, *options):
    init(aws, *options)
    outcome = aws.distcl("cluster", "up", "--yes")
    assert outcome.status == 0, outcome.err


def running(aws):
    return aws.distcl("cluster", "status", "--json").json["running"]


def test_the_manuals_first_example_gives_a_config_and_leaves_no_instance(aws):
    sections = [each for page in (ROOT / "docs").rglob("*.md") for each in re.split(r"\n##+ ", page.read_text())]
    (example,) = [each for each in sections if "aws s3 mb s3://my-results" in each and FULL_SEARCH in each]
    lines = re.findall(r"^ *((?:aws|distcl) .*)", example.replace(FULL_SEARCH, SMOKE_SEARCH), re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in lines]
    printed = "".join(aws.output(*command, input="y\n", stderr=subprocess.STDOUT) for command in commands)
    for line in ("is setting up 1 × g6.2xlarge", "trial 1 started on i-", "Trials: 2 complete", "Nothing of distcl-"):
        assert line in printed
    assert set(instances(aws)) == {("head", "terminated"), ("worker", "terminated")}
    assert yaml.safe_load(Path("best.yaml").read_text())["dataset"] == "digits"


@pytest.mark.exhaustive
def test_a_worker_whose_gpu_does_not_work_fails_the_job_and_down_still_ends_the_cluster(aws):
    up(aws, "--price", 2)
    outcome = aws.distcl("submit", "cluster.yaml", "--down", "--", "tune", "digits", "--preset=smoke", "--budget=6@2")
    assert (outcome.status, "GPU reserved that torch cannot use" in outcome.err) == (2, True), outcome.err
    assert "3 GPU-hours is 3 machine-hours, or 6.00" in outcome.err
    assert "task 1" not in outcome.err
    assert set(instances(aws)) == {("head", "terminated"), ("worker", "terminated")}


@pytest.mark.exhaustive
def test_when_no_worker_joins_submit_says_why_gives_up_and_ends_the_cluster(aws):
    up(aws)
    for fault in ("no-capacity", "no-image"):
        (aws.folder / fault).touch()
    laptop = aws.spawn(
        "progress", "submit", "cluster.yaml", "--down", "--wait-minutes=1.5", "--", *SMOKE_SEARCH.split()
    )
    wait_until(lambda: "There is no Spot capacity" in Path("progress").read_text(), "the first error")
    (aws.folder / "no-capacity").unlink()
    laptop.communicate(timeout=400)
    progress = Path("progress").read_text()
    assert laptop.returncode == 1
    assert re.search(r"Gave up after 1.5 min.*last error.*manifest unknown", progress), progress
    assert set(instances(aws)) == {("head", "terminated"), ("worker", "terminated")}


@pytest.mark.exhaustive
def test_a_cluster_is_safe_from_a_second_up_and_ends_itself_after_a_killed_job_and_the_others(aws):
    up(aws, "--name=shared")
    (aws.folder / "no-capacity").touch()  # so that the jobs wait
    train = ["train", "digits", "--preset=smoke", "--gpus-per-worker=0"]
    first = aws.distcl("submit", "cluster.yaml", "--detach", "--down", "--", *train).out.strip()
    second = aws.distcl("submit", "cluster.yaml", "--detach", "--", *train, "--out=s3://my-results/second").out.strip()
    again = aws.distcl("cluster", "up", "--yes")
    assert (again.status, "is up already" in again.err) == (0, True)
    for command, message in [(["up", "--yes"], "already has a cluster called shared"), (["down"], "It was started by")]:
        colleagues = aws.distcl("cluster", *command, variables={"LOGNAME": "colleague"}, input="")
        assert (colleagues.status, message in colleagues.err) == (2, True), colleagues.err
    head, *jobs = running(aws)
    assert (head["kind"], head["ends"]) == ("m6i.xlarge head", pytest.approx(time.time() + 24 * 3600, abs=900))
    assert {job["name"]: job["state"] for job in jobs} == {first: "running", second: "running"}

    aws.output("pkill", "-KILL", "--oldest", "--full", "^python -m distcl.launch.entry")  # in the bed's namespace
    time.sleep(25)  # the bed's head waits 15 s before it ends a cluster
    assert [each["name"] for each in running(aws)] == [head["name"], second]
    (aws.folder / "no-capacity").unlink()
    wait_until_all_have_ended(aws)  # with no laptop following either job
    assert instances(aws) == [("head", "terminated"), ("worker", "terminated")]
    assert len(aws.distcl("status", "s3://my-results/second", "--json").json["matrix"]) == 3

    # Moto enforces no policy, so what the head did is compared with what its role allows.
    roles = yaml.safe_load((ROOT / "clusters/aws-roles.yaml").read_text())["Resources"]
    policy = json.dumps(roles["HeadRole"]["Properties"]["Policies"])
    calls = calls_from_machines(aws)
    assert (
        {"RunInstances", "TerminateInstances"}
        <= {call["Action"] for call in calls}
        <= set(re.findall(r"ec2:(\w+)", policy))
    )
    assert all("ray-cluster-name" in call.values() for call in calls if call["Action"] == "RunInstances")


@pytest.mark.exhaustive
def test_a_failed_up_leaves_nothing_and_a_forgotten_cluster_ends_itself(aws):
    init(aws)
    (aws.folder / "no-image").touch()
    failed = aws.distcl("cluster", "up", "--yes")
    assert (failed.status, "its head is being ended" in failed.err) == (1, True)
    assert instances(aws) == [("head", "terminated")]

    (aws.folder / "no-image").unlink()
    file = yaml.safe_load(Path("cluster.yaml").read_text())
    file["metadata"]["max_hours"] = 2 / 60
    file["setup_commands"] = file["head_setup_commands"] = file["head_start_ray_commands"] = ["true"]  # Ray has died
    Path("cluster.yaml").write_text(yaml.safe_dump(file))
    assert aws.distcl("cluster", "up", "--yes").status == 0
    *_, launch = (call for call in all_calls(aws) if call["Action"] == "RunInstances")
    (ends,) = (launch[key.removesuffix("Key") + "Value"] for key, value in launch.items() if value == "distcl-ends")
    wait_until_all_have_ended(aws)
    assert time.time() >= int(ends)  # and not before the time on its tag
    assert calls_from_machines(aws) == []
