"""The nodes that a cluster has, and those that it may grow to."""

import json
import os

import ray
import yaml

from distcl.cluster.compute import Node, nodes_allowed_by
from distcl.cluster.ray_internals import autoscaler_config
from distcl.config.shipped import POSSIBLE_NODES


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def autoscaler_nodes() -> list[Node]:
    """The most nodes that an autoscaler may start, the head included. Empty for a fixed cluster."""
    if POSSIBLE_NODES in os.environ:
        return json.loads(os.environ[POSSIBLE_NODES])
    path = autoscaler_config(ray.get_runtime_context().gcs_address)
    return nodes_allowed_by(yaml.safe_load(path.read_bytes())) if path else []
