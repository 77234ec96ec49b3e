"""The nodes that a cluster has, and those that it may grow to."""

import json
import os
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from distcl.cluster.compute import Node
from distcl.shipped import POSSIBLE_NODES

CONFIG_OPTION = "--autoscaling-config="


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def autoscaler_nodes() -> list[Node]:
    """The most nodes that an autoscaler may start, the head included. Empty for a fixed cluster.

    Ray has no call for this. The launcher's autoscaler runs on the head, with its file on its command line.
    """
    if POSSIBLE_NODES in os.environ:
        return json.loads(os.environ[POSSIBLE_NODES])
    own_cluster = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        paths = [word.removeprefix(CONFIG_OPTION) for word in words if word.startswith(CONFIG_OPTION)]
        if paths and own_cluster in words:
            return nodes_allowed_by(yaml.safe_load(Path(paths[0]).expanduser().read_bytes()))
    return []


def nodes_allowed_by(config: dict[str, Any]) -> list[Node]:
    types, head, limit = config["available_node_types"], config["head_node_type"], config.get("max_workers", 2)
    workers = [
        node.get("resources", {})
        for name, node in types.items()
        for _ in range(min(limit, node.get("max_workers", 0 if name == head else limit)))
    ]
    workers.sort(key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)), reverse=True)
    return [types[head].get("resources", {}), *workers[:limit]]
