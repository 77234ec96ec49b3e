"""Lists and ends the machines of an AWS or GCP cluster, through the cloud's own API."""

import getpass
import io
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NamedTuple

from distcl.cluster.ray_internals import node_provider
from distcl.errors import DistclError

if TYPE_CHECKING:
    from ray.autoscaler.node_provider import NodeProvider

OWNER_TAG, ENDS_TAG = "distcl-owner", "distcl-ends"


class Machine(NamedTuple):
    id: str
    is_head: bool
    node_type: str
    state: str
    """How far the launcher has come with it."""
    owner: str | None
    ends: float | None
    """When it ends itself, in seconds since 1970. One that distcl did not start has no limit."""

    @property
    def is_ready(self) -> bool:
        return self.state == "up-to-date"


def this_user() -> str:
    """The user and the host, in the characters that a GCP label allows."""
    return re.sub(r"[^a-z0-9_-]", "-", f"{getpass.getuser()}-at-{socket.gethostname().partition('.')[0]}".lower())[:63]


def running_machines(config: dict[str, Any]) -> list[Machine]:
    """The head comes first."""
    with _cloud(config) as provider:
        tags_by_id = {machine: provider.node_tags(machine) for machine in provider.non_terminated_nodes({})}
    machines = [
        Machine(
            machine,
            tags.get("ray-node-type") == "head",
            tags.get("ray-user-node-type", ""),
            tags.get("ray-node-status", ""),
            tags.get(OWNER_TAG),
            float(tags[ENDS_TAG]) if tags.get(ENDS_TAG, "").isdigit() else None,
        )
        for machine, tags in tags_by_id.items()
    ]
    return sorted(machines, key=lambda machine: (not machine.is_head, machine.id))


def end_machines(config: dict[str, Any], machines: list[Machine]) -> None:
    with _cloud(config) as provider:
        provider.terminate_nodes([machine.id for machine in machines])


def other_owner(machines: list[Machine]) -> str | None:
    return next((machine.owner for machine in machines if machine.owner not in (None, this_user())), None)


def life_left(machines: list[Machine]) -> str:
    ends = [machine.ends for machine in machines if machine.ends]
    if not ends or len(ends) < len(machines):
        return "has no limit on its life"
    return f"ends itself at {local_time(max(ends))} at the latest"


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


@contextmanager
def _cloud(config: dict[str, Any]) -> Iterator["NodeProvider"]:
    try:
        with redirect_stdout(io.StringIO()):  # Ray prints each step
            yield node_provider(config)
    except Exception as error:  # each cloud's client has its own, which Ray may wrap
        cause = " ".join(str(error.__context__ or error).split())[:400]
        raise DistclError(
            f"The cloud did not answer about the machines of {config['cluster_name']}: {cause}"
        ) from error
