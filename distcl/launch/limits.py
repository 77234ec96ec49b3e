"""The most that a cluster file can start, and for how long."""

from typing import NamedTuple

from distcl.cluster.compute import nodes_allowed_by
from distcl.launch.cluster_file import ClusterFile, dig
from distcl.launch.rayjob import attempts, worker_nodes


class Limits(NamedTuple):
    lines: list[str]
    """One for each type of node, and one for the time."""
    workers: int
    gpus: float
    hours: float | None
    """None if the file sets no limit."""


def limits_of(file: ClusterFile) -> Limits:
    return {"slurm": _slurm_limits, "kubernetes": _rayjob_limits}.get(file.kind, _launcher_limits)(file)


def _slurm_limits(file: ClusterFile) -> Limits:
    options = file.document
    nodes, gpus = int(options["nodes"].rpartition("-")[2]), options.get("gpus-per-node", "0")
    time = f"for at most {options.get('time', 'the partition limit')}"
    count = gpus.rpartition(":")[2]
    lines = [f"{options['nodes']} nodes with GPUs {gpus} each, {time}"]
    return Limits(lines, nodes, nodes * int(count) if count.isdigit() else 0, file.max_hours)


def _rayjob_limits(file: ClusterFile) -> Limits:
    groups = file.document["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    nodes = [worker_nodes(group) for group in groups]
    lines = ["1 head pod"] + [
        f"up to {len(each)} worker pods with {each[0]['GPU']:g} GPU each" for each in nodes if each
    ]
    lines.append(f"for at most {file.max_hours:g} h, in each of up to {attempts(file)} attempts at a job")
    hours = (file.max_hours or 0) * attempts(file)
    if not dig(file.document, "spec", "shutdownAfterJobFinishes"):
        lines[-1], hours = "with no limit on their life unless --down is given, as shutdownAfterJobFinishes is off", 0
    return Limits(lines, sum(map(len, nodes)), sum(node["GPU"] for each in nodes for node in each), hours or None)


def _launcher_limits(file: ClusterFile) -> Limits:
    document, lines = file.document, []
    limit = document["max_workers"]
    for name, node in document["available_node_types"].items():
        config, is_head = node["node_config"], name == document["head_node_type"]
        if is_head:
            lines.append(f"1 {machine_type(file, name)} head, which costs money until the cluster ends")
        if count := min(limit, node.get("max_workers", 0 if is_head else limit)):
            spot = "InstanceMarketOptions" in config or dig(config, "scheduling", "provisioningModel") == "SPOT"
            gpus = dig(node, "resources", "GPU") or 0
            market = "spot" if spot else "on-demand"
            lines.append(f"up to {count} {market} {machine_type(file, name)} workers, {count * gpus} GPUs in all")
    lines.append(f"for at most {file.max_hours:g} h")
    _, *workers = nodes_allowed_by(document)
    return Limits(lines, len(workers), sum(node.get("GPU", 0) for node in workers), file.max_hours)


def machine_type(file: ClusterFile, node_type: str) -> str:
    config = dig(file.document, "available_node_types", node_type, "node_config")
    return dig(config, "InstanceType") or dig(config, "machineType") or node_type
