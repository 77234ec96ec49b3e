"""The commands that bring each kind of cluster up and down."""

import getpass
import os
from importlib.util import find_spec
from urllib.parse import urlsplit

from distcl.config.shipped import shipped_folder
from distcl.errors import InputError
from distcl.launch.cluster_file import ClusterFile, dig
from distcl.launch.kubernetes import kubectl
from distcl.launch.launcher_config import write_launcher_config
from distcl.launch.rayjob import CLUSTER_LABEL
from distcl.launch.tools import Step, require_tool

_LAUNCHER_NEEDS = {"aws": ("boto3", "boto3"), "gcp": ("googleapiclient", "google-api-python-client cryptography")}
GCP_APIS = ("compute.googleapis.com", "iam.googleapis.com", "cloudresourcemanager.googleapis.com")


def require_cloud_packages(file: ClusterFile) -> None:
    """All that listing a cloud's machines needs."""
    module, packages = _LAUNCHER_NEEDS[file.kind]
    if find_spec(module) is None:
        raise InputError(f"Ray's {file.kind} launcher needs more packages: pip install {packages}")


def require_launcher(file: ClusterFile) -> None:
    """What Ray's launcher needs besides Ray. It would otherwise find out with a machine already started."""
    if file.kind in _LAUNCHER_NEEDS:
        require_cloud_packages(file)
        for tool in ("ray", "ssh", "rsync"):
            require_tool(tool)


def up_steps(file: ClusterFile) -> list[Step]:
    """A RayJob or a SLURM job starts its own nodes, so for those this only checks that one could."""
    path = os.path.abspath(file.path)
    if file.kind == "slurm":
        return [Step(["sbatch", "--test-only", path])]
    if file.kind == "kubernetes":
        advice = "kubectl must reach a cluster that has the KubeRay operator, 1.6 or later."
        return [
            Step(kubectl(file, "get", "crd", "rayjobs.ray.io"), advice),
            Step(kubectl(file, "create", "--dry-run=server", "--filename", path)),
        ]
    preparation = _aws_preparation(file) if file.kind == "aws" else _gcp_preparation(file)
    launch = Step(["ray", "up", "--yes", "--disable-usage-stats", str(write_launcher_config(file))])
    return [_credentials(file), *preparation, launch]


def down_steps(file: ClusterFile) -> list[Step]:
    if file.kind == "slurm":
        return [Step(["scancel", f"--name={file.name}", f"--user={getpass.getuser()}"])]
    if file.kind == "kubernetes":
        return [Step(kubectl(file, "delete", "rayjob,configmap", "--selector", f"{CLUSTER_LABEL}={file.name}"))]
    return [_credentials(file), Step(["ray", "down", "--yes", os.path.abspath(file.path)])]


def _credentials(file: ClusterFile) -> Step:
    if file.kind == "aws":
        command = ["aws", "sts", "get-caller-identity", "--region", str(dig(file.document, "provider", "region"))]
        return Step(command, "No AWS credentials work. Run `aws configure` or `aws sso login`.")
    command = ["gcloud", "auth", "application-default", "print-access-token"]
    return Step(command, "No Google Cloud credentials work. Run `gcloud auth application-default login`.")


def _aws_preparation(file: ClusterFile) -> list[Step]:
    bucket, region = urlsplit(file.results).netloc, file.document["provider"]["region"]
    advice = f"The results bucket is not there, or not yours. Make it with `aws s3 mb s3://{bucket} --region {region}`."
    steps = [Step(["aws", "s3api", "head-bucket", "--bucket", bucket, "--region", region], advice)]
    nodes = file.document["available_node_types"].values()
    profiles = {dig(node, "node_config", "IamInstanceProfile", "Name") for node in nodes}
    # Profiles of other names are the user's own. A profile's name is global, so new files add the region to it.
    for prefix in (f"{file.name}-{region}", file.name):
        head, worker = f"{prefix}-head", f"{prefix}-worker"
        if not {head, worker} <= profiles:
            continue
        command = ["aws", "cloudformation", "deploy", "--region", region, "--stack-name", f"{file.name}-roles"]
        command += ["--template-file", str(shipped_folder("clusters") / "aws-roles.yaml")]
        command += ["--capabilities", "CAPABILITY_NAMED_IAM", "--no-fail-on-empty-changeset", "--parameter-overrides"]
        command += [f"Bucket={bucket}", f"Cluster={file.name}", f"HeadProfile={head}", f"WorkerProfile={worker}"]
        steps.append(Step(command))
    return steps


def _gcp_preparation(file: ClusterFile) -> list[Step]:
    bucket = f"gs://{urlsplit(file.results).netloc}"
    advice = f"The results bucket is not there, or not yours. Make it with `gcloud storage buckets create {bucket}`."
    project = file.document["provider"]["project_id"]
    # Ray takes any refusal to mean that the project is missing, and tries to create it.
    return [
        Step(["gcloud", "projects", "describe", project], f"The project {project} is not there, or not yours."),
        Step(
            ["gcloud", "services", "list", "--enabled", f"--project={project}", "--format=value(config.name)"],
            f"Ray needs these APIs: `gcloud services enable {' '.join(GCP_APIS)} --project={project}`.",
            GCP_APIS,
        ),
        Step(["gcloud", "storage", "buckets", "describe", bucket], advice),
    ]
