"""A cluster's nodes: those that it has, those that it may grow to, and the wait for more."""

import json
import math
import os
import time
from contextlib import suppress

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distcl.cluster.compute import Allocation, Node, nodes_allowed_by
from distcl.cluster.ray_internals import autoscaler_activity, autoscaler_config, autoscaler_error, log_folder
from distcl.config.shipped import DEFAULT_WAIT_MINUTES, POSSIBLE_NODES, WAIT_MINUTES
from distcl.errors import NOTES, DistclError, InputError
from distcl.scheduling.node_check import check_node, software
from distcl.store.folder import Folder

LOOK_SECONDS = 3
REPEAT_SECONDS = 120
BUSY_SECONDS = 90
"""A job that has not begun after this long, although a node could hold it, is queued behind other work."""


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def autoscaler_nodes() -> list[Node]:
    """The most nodes that an autoscaler may start, the head included. Empty for a fixed cluster."""
    if POSSIBLE_NODES in os.environ:
        return json.loads(os.environ[POSSIBLE_NODES])
    path = autoscaler_config(ray.get_runtime_context().gcs_address)
    return nodes_allowed_by(yaml.safe_load(path.read_bytes())) if path else []


def check_live_nodes(folder: Folder) -> None:
    """Finds a faulty node before any trains. Each worker checks again, for its GPU and for nodes that join later."""
    probe = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(check_node)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    for answer in [
        probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(folder, software())
        for node in nodes
    ]:
        try:
            ray.get(answer)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, DistclError):
                raise error.cause from None
            raise InputError(f"A node cannot run distcl: {error.cause}") from error
        except ray.exceptions.RayError:
            continue  # the node has just left


def _wait_minutes() -> float:
    text = os.environ.get(WAIT_MINUTES) or DEFAULT_WAIT_MINUTES
    with suppress(ValueError):
        if (minutes := float(text)) > 0:
            return minutes
    raise InputError(f"{WAIT_MINUTES} must be a number above 0, not {text}.")


class NodeWait:
    """Says what the cluster is doing while jobs wait for nodes, and gives up if none comes."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation, self.minutes = allocation, _wait_minutes()
        self._began = time.time()
        self._error: str | None = None
        self._looked = -math.inf
        self._had_nodes = self._had_work = time.monotonic()
        self._said: dict[str, float] = {}

    def look(self, training: bool) -> None:
        """Call this often. `training` is whether any job has begun on a worker and is still there."""
        now = time.monotonic()
        self._had_work = now if training else self._had_work
        if now - self._looked < LOOK_SECONDS:
            return
        self._looked = now
        self._note_new_error()
        if self.allocation.jobs_that_fit(live_nodes()):
            self._had_nodes = now
            if now - self._had_work > BUSY_SECONDS:
                self._say("Waiting for a free worker. The cluster has nodes, so this wait has no limit.")
            return
        self._had_work = now
        activity = autoscaler_activity() or "No node is being started."
        if now - self._had_nodes > 60 * self.minutes:
            cause = f"The autoscaler's last error: {self._error}" if self._error else activity
            raise DistclError(
                f"Gave up after {self.minutes:g} min without nodes for {self.allocation}. {cause}\n"
                "The same command resumes, and `distcl submit --wait-minutes` waits longer."
            )
        self._say(f"Waiting up to {self.minutes:g} min for nodes for {self.allocation}. {activity}")

    def _note_new_error(self) -> None:
        """Reported even while jobs train, since a search that gets one node of four takes four times as long."""
        if (error := autoscaler_error(log_folder(), self._began)) and error != self._error:
            self._error = error
            self._say(f"The autoscaler failed to add a node. {error}")

    def _say(self, text: str) -> None:
        if self._looked - self._said.get(text, -math.inf) > REPEAT_SECONDS:
            self._said[text] = self._looked
            NOTES.warning(text)
