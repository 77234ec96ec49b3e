"""A cluster file of any of the four kinds, and what all of them say."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from distcl.config.yaml_file import compose, read_limited
from distcl.errors import InputError


def dig(document: Any, *path: str | int) -> Any:
    """None where the path leads nowhere."""
    for step in path:
        try:
            document = document[step]
        except (KeyError, IndexError, TypeError):
            return None
    return document


@dataclass(frozen=True)
class ClusterFile:
    path: Path
    kind: str
    text: str
    document: dict[str, Any]
    """For SLURM, its #SBATCH options."""

    @classmethod
    def read(cls, path: Path) -> "ClusterFile":
        content = read_limited(path)
        if b"#SBATCH" in content:
            text = content.decode(errors="replace")
            return cls(path, "slurm", text, dict(re.findall(r"^#SBATCH\s+--([\w-]+)[= ]?(\S*)", text, re.MULTILINE)))
        compose(content, str(path))  # for its messages
        try:
            document = yaml.safe_load(content)
        except yaml.YAMLError as error:
            raise InputError(f"{path}: {error}") from error
        kind = "kubernetes" if dig(document, "kind") == "RayJob" else dig(document, "provider", "type")
        if kind not in ("aws", "gcp", "kubernetes"):
            raise InputError(
                f"{path} is no AWS or GCP launcher file, RayJob or SLURM script. See `distcl cluster init`."
            )
        return cls(path, kind, content.decode(errors="replace"), document)

    @property
    def name(self) -> str:
        where = {"kubernetes": ("metadata", "name"), "slurm": ("job-name",)}.get(self.kind, ("cluster_name",))
        return str(dig(self.document, *where) or "")

    @property
    def results(self) -> str:
        """Where results go unless a command has its own --out."""
        if self.kind == "slurm":
            match = re.search(r"^# distcl/results: (.+)$", self.text, re.MULTILINE)
            return match[1].strip() if match else ""
        where = ("annotations", "distcl/results") if self.kind == "kubernetes" else ("results",)
        return str(dig(self.document, "metadata", *where) or "")

    def most_started(self) -> list[str]:
        """The most that this file can start, one line for each type of node."""
        document = self.document
        if self.kind == "slurm":
            limit = f"for at most {document.get('time', 'the partition limit')}"
            return [f"{document.get('nodes', 1)} nodes with GPUs {document.get('gpus-per-node', 0)} each, {limit}"]
        if self.kind == "kubernetes":
            gpus_at: list[str | int] = ["template", "spec", "containers", 0, "resources", "limits", "nvidia.com/gpu"]
            return ["1 head pod"] + [
                f"up to {group['maxReplicas']} worker pods with {dig(group, *gpus_at) or 0} GPU each"
                for group in document["spec"]["rayClusterSpec"]["workerGroupSpecs"]
            ]
        lines = []
        for name, node in document["available_node_types"].items():
            config, limit = node["node_config"], document.get("max_workers", 2)
            machine = config.get("InstanceType") or config.get("machineType")
            is_head = name == document["head_node_type"]
            if is_head:
                lines.append(f"1 {machine} head, which costs money until `distcl cluster down`")
            if count := min(limit, node.get("max_workers", 0 if is_head else limit)):
                spot = "InstanceMarketOptions" in config or dig(config, "scheduling", "provisioningModel") == "SPOT"
                gpus = count * (dig(node, "resources", "GPU") or 0)
                lines.append(f"up to {count} {'spot' if spot else 'on-demand'} {machine} workers, {gpus} GPUs in all")
        return lines
