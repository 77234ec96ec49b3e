"""What can be found wrong with a cluster file without a network."""

import re
import subprocess
from collections.abc import Iterator

import jsonschema

from distcl.cluster.ray_internals import launcher_schema
from distcl.errors import NOTES, InputError
from distcl.launch.cluster_file import ClusterFile, dig
from distcl.launch.templates import PYTHON_TAG, ray_version

SSH_PORT = 22


def require_valid(file: ClusterFile) -> None:
    check_kind = {"slurm": _slurm_problems, "kubernetes": _rayjob_problems}.get(file.kind, _launcher_problems)
    if problems := [*_common_problems(file), *check_kind(file)]:
        raise InputError("\n  ".join([f"{file.path} is not ready:", *problems]))
    if '--num-gpus="${SLURM_GPUS_ON_NODE' in file.text:
        NOTES.warning(
            f"{file.path} fails on a node with more GPUs than it asks for. `distcl cluster init` writes one that works."
        )


def _common_problems(file: ClusterFile) -> Iterator[str]:
    expected = f"{ray_version()}-{PYTHON_TAG}"
    for number, line in enumerate(file.text.splitlines(), 1):
        if placeholder := re.search(r"CHANGE-ME[A-Z-]*", line):
            yield f"line {number}: replace {placeholder[0]}."
        if (image := re.search(r"rayproject/ray:([\w.-]+)", line)) and not image[1].startswith(expected):
            yield f"line {number}: the image {image[1]} must have this machine's Ray and Python, {expected}."
        if re.search(r"^[^#]*RAY_AUTH_MODE=[\"']?disabled", line):
            yield f"line {number}: token authentication is switched off."
    shared = ("s3://", "gs://", "/", "CHANGE-ME") if file.kind in ("slurm", "kubernetes") else ("s3://", "gs://")
    if not file.results.startswith(shared) or file.results.startswith("/tmp"):
        key = {"slurm": "the comment `# distcl/results:`", "kubernetes": "the annotation distcl/results"}
        yield f"no shared storage: {key.get(file.kind, 'metadata.results')} must name a place that all nodes can write."
    if not file.name:
        yield "the cluster has no name."


def _launcher_problems(file: ClusterFile) -> Iterator[str]:
    config = file.document
    if errors := list(jsonschema.Draft7Validator(launcher_schema()).iter_errors(config)):
        yield from (f"{'.'.join(map(str, error.path)) or 'top level'}: {error.message}" for error in errors)
        return
    nodes, head = config.get("available_node_types", {}), config.get("head_node_type")
    if head not in nodes:
        yield f"head_node_type is {head}, which available_node_types lacks."
    if config.get("auth_mode") != "token":
        yield "auth_mode must be token."
    workers = {name: node for name, node in nodes.items() if name != head}
    if config.get("max_workers", 0) < 1 or not any(node.get("max_workers", 1) for node in workers.values()):
        yield "max_workers allows no worker."
    if sum(node.get("min_workers", 0) for node in workers.values()) > config.get("max_workers", 0):
        yield "the node types' min_workers add up to more than max_workers."
    machine, identity = (
        ("InstanceType", "IamInstanceProfile") if file.kind == "aws" else ("machineType", "serviceAccounts")
    )
    for name, node in nodes.items():
        if not dig(node, "node_config", machine):
            yield f"the node type {name} has no {machine}."
        if name != head and not dig(node, "node_config", identity):
            yield f"the node type {name} has no {identity}, so it cannot reach the results bucket."
    needed = ["region"] if file.kind == "aws" else ["region", "availability_zone", "project_id"]
    yield from (f"provider.{key} is missing." for key in needed if not config["provider"].get(key))
    if file.kind == "gcp" and not str(dig(config, "provider", "availability_zone")).startswith(
        str(dig(config, "provider", "region"))
    ):
        yield "provider.availability_zone is not in provider.region."
    zone = dig(config, "provider", "availability_zone")
    for disk_zone in sorted(set(re.findall(r"zones/([\w-]+)/diskTypes", file.text)) - {zone}):
        yield f"a diskType is in {disk_zone}, and provider.availability_zone is {zone}."
    for rule in dig(config, "provider", "security_group", "IpPermissions") or []:
        to_all = re.search(r"0\.0\.0\.0/0|::/0", str(rule))
        if to_all and (dig(rule, "FromPort"), dig(rule, "ToPort")) != (SSH_PORT, SSH_PORT):
            yield f"the security group opens port {dig(rule, 'FromPort')} to the internet."


def _rayjob_problems(file: ClusterFile) -> Iterator[str]:
    cluster = dig(file.document, "spec", "rayClusterSpec")
    if file.document.get("apiVersion") != "ray.io/v1" or not isinstance(cluster, dict):
        yield "it must be a ray.io/v1 RayJob with a spec.rayClusterSpec."
        return
    if cluster.get("rayVersion") != ray_version():
        yield f"rayVersion must be this machine's, {ray_version()}."
    if dig(cluster, "authOptions", "mode") != "token":
        yield "authOptions.mode must be token."
    if dig(cluster, "headGroupSpec", "serviceType") not in (None, "ClusterIP") or dig(
        cluster, "headGroupSpec", "enableIngress"
    ):
        yield "the head's service is open beyond the Kubernetes cluster."
    if dig(file.document, "spec", "submissionMode") not in (None, "K8sJobMode"):
        yield "submissionMode must be K8sJobMode, whose pod has the job's log."
    if not isinstance(file.document["spec"].get("backoffLimit", 0), int):
        yield "backoffLimit must be a whole number."
    workers = cluster.get("workerGroupSpecs") or []
    if not workers or not all(isinstance(dig(group, "maxReplicas"), int) for group in workers):
        yield "workerGroupSpecs needs a group, and each group a maxReplicas."
    for group in [cluster.get("headGroupSpec"), *workers]:
        container, name = dig(group, "template", "spec", "containers", 0), dig(group, "groupName") or "head"
        if not dig(container, "image"):
            yield f"the group {name} has no container with an image."
        mounts = [str(dig(mount, "mountPath")) for mount in dig(container, "volumeMounts") or []]
        if file.results.startswith("/") and not any(f"{file.results}/".startswith(f"{mount}/") for mount in mounts):
            yield f"no shared storage: the group {name} does not mount {file.results}."


def _slurm_problems(file: ClusterFile) -> Iterator[str]:
    if "\r" in file.text or not file.text.startswith("#!"):
        yield "sbatch needs a first line of #!, Unix line ends and no byte-order mark."
        return
    syntax = subprocess.run(["bash", "-n"], input=file.text, capture_output=True, text=True)
    if syntax.returncode:
        yield syntax.stderr.strip()
    if not re.fullmatch(r"[1-9]\d*(-\d+)?", file.document.get("nodes", "")):
        yield "#SBATCH --nodes must give a number."
    if "cpus-per-task" not in file.document:
        yield "#SBATCH --cpus-per-task is missing."
    if "RAY_AUTH_MODE=token" not in file.text:
        yield "RAY_AUTH_MODE must be token."
    if '"$@"' not in file.text:
        yield 'the script must run its arguments, "$@".'
