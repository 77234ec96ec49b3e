"""Every use of Ray's private API and undocumented behaviour. Check each when Ray is upgraded.

tests/cluster/test_ray_internals.py has a test for each function. Ray is imported inside them, because it reads
environment variables on import and the caller may not have set those yet.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import psutil

if TYPE_CHECKING:
    from ray.autoscaler.node_provider import NodeProvider
    from ray.job_submission import JobSubmissionClient

_CONFIG_OPTION = "--autoscaling-config="
_LOG_BYTES = 2**17


def reread_environment() -> None:
    """Makes Ray read its variables again: loopback mode, authentication and the `RAY_*` system settings."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not ray_constants.IS_WINDOWS_OR_OSX
    )
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def only_needed_processes(shows_logs: bool) -> Iterator[None]:
    """Has `ray.init` start no autoscaler and no API server, and the dashboard's agent in its minimal form.

    Even without a dashboard and with usage statistics off, that server probes the clouds' metadata addresses.
    """
    from ray._private.node import Node

    skipped = ["start_api_server", "start_monitor", *([] if shows_logs else ["start_log_monitor"])]
    with (
        mock.patch.multiple(Node, spec=None, **dict.fromkeys(skipped, mock.DEFAULT)),
        mock.patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
    ):
        yield


@contextmanager
def callbacks_uncounted() -> Iterator[None]:
    """Tune counts its callbacks for usage statistics, and for that imports every tracker that is installed."""
    with mock.patch("ray.air._internal.usage.tag_callbacks"):
        yield


@contextmanager
def trials_on_started_workers() -> Iterator[None]:
    """Tune gives its actors variables of their own, so each needs a new process. Local ones inherit the driver's."""
    with mock.patch.multiple("ray.tune.execution.class_cache", DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()):
        yield


def skip_helper_actors(trainer: Any, has_state_api: bool) -> None:
    """Spares a trainer Ray Data's actor, and its cleaner where that would only wait in vain for the state API."""
    skipped = {"DatasetsCallback", *([] if has_state_api else ["PlacementGroupCleanerCallback"])}
    callbacks = trainer._create_default_callbacks
    trainer._create_default_callbacks = lambda: [each for each in callbacks() if type(each).__name__ not in skipped]


def kill_train_controllers() -> None:
    """Ends every Ray Train run of this driver. Ray Train has no call to cancel one."""
    import ray
    from ray._private import state
    from ray._private.worker import global_worker

    driver: Any = global_worker
    for actor in state.actors(job_id=driver.current_job_id).values():
        if actor["ActorClassName"] == "TrainController" and actor["State"] != "DEAD":
            driver.core_worker.kill_actor(ray.ActorID.from_hex(actor["ActorID"]), True)


def keep_idle_actors(controller: Any, trial: Any, count: int) -> None:
    """Has Tune keep that many more actors for reuse. It otherwise keeps one, beyond those that queued trials need."""
    controller._tune_controller._actor_cache.increase_max(trial.placement_group_factory, by=count)


def kill_trial(trial: Any) -> None:
    """Kills a trial's actor. Tune's own way to stop a trial waits for a report, and would reuse the actor."""
    import ray

    ray.kill(trial.temporary_state.ray_actor)


@contextmanager
def raylet_messages_hidden() -> Iterator[None]:
    """Hides what the raylet says of lost workers, which Ray prints even with `log_to_driver` off."""
    from ray._private import worker

    before, worker._worker_logs_enabled = worker._worker_logs_enabled, False
    try:
        yield
    finally:
        worker._worker_logs_enabled = before


def free_tcp_address() -> str:
    """This node's address with a free port, as a URL for torch.distributed."""
    from ray.train._internal.utils import get_address_and_port

    return "tcp://{}:{}".format(*get_address_and_port())


def server_ray_version(client: "JobSubmissionClient") -> str:
    return str(client._server_ray_version)


def launcher_schema() -> dict[str, Any]:
    """The JSON schema of the cluster launcher's files. Reading it does not import Ray."""
    return json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())


def bootstrap_config(home: Path) -> Path:
    """Where the launcher leaves its cluster file on the head node."""
    return home / "ray_bootstrap_config.yaml"


def autoscaler_process(gcs_address: str) -> psutil.Process | None:
    """This cluster's autoscaler, known by its command line. None if it does not run on this machine."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if f"--gcs-address={gcs_address}" in words and any(word.startswith(_CONFIG_OPTION) for word in words):
            return process
    return None


def autoscaler_config(gcs_address: str) -> Path | None:
    """The file that this cluster's autoscaler was started with."""
    words = process.info["cmdline"] if (process := autoscaler_process(gcs_address)) else []
    paths = (word.removeprefix(_CONFIG_OPTION) for word in words if word.startswith(_CONFIG_OPTION))
    return next((Path(path).expanduser() for path in paths), None)


def node_provider(config: dict[str, Any]) -> "NodeProvider":
    """The launcher's own client for the cloud and the cluster that a launcher file names."""
    from ray.autoscaler._private.providers import _get_node_provider

    return _get_node_provider(config["provider"], config["cluster_name"], use_cache=False)


def autoscaler_activity() -> str | None:
    """A sentence on the nodes that the joined cluster's autoscaler is starting, if there are any."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    try:
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
    except ray.exceptions.RayError:
        return None
    stages: Counter[tuple[str, str]] = Counter()
    for launch in status.pending_launches:
        stages["requesting", launch.instance_type_name or launch.ray_node_type_name] += launch.count
    for node in status.pending_nodes:
        stages["setting up", node.instance_type_name or node.ray_node_type_name] += 1
    doing = " and ".join(f"{stage} {count} × {kind}" for (stage, kind), count in stages.items())
    return f"The autoscaler is {doing}." if doing else None


def log_folder() -> Path:
    """Ray's folder of logs on this node."""
    from ray._private.worker import global_worker

    driver: Any = global_worker
    return Path(driver.node.get_logs_dir_path())


def autoscaler_error(logs: Path, since: float) -> str | None:
    """Why the autoscaler last failed to add a node. Its status leaves that out, so this reads the head's logs."""
    errors, printed = [], ""
    for line in _last_lines(logs / "monitor.log") + _last_lines(logs / "monitor.out"):
        entry = re.match(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),\d+\s+\w+ \S+ -- (.*)", line)
        if entry is None:  # from a set-up command on a new machine
            printed = line.strip() or printed
        elif entry[2].startswith("Running `"):
            printed = ""
        elif entry[2] == "New status: update-failed":
            errors.append((entry[1], f"A new machine failed its set-up: {printed or 'it printed nothing'}"))
        elif failure := re.match(
            r"(Failed to launch \d+ nodes of type|Ray installation failed on instance) \S+: (.+)", entry[2]
        ):
            errors += [] if failure[2].endswith("update-failed") else [(entry[1], failure[2])]
    when, error = max(errors, default=("", None))
    return error if when >= time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(since)) else None


def _last_lines(path: Path) -> list[str]:
    """The end of a log, without colour codes."""
    with suppress(OSError), path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - _LOG_BYTES))
        return re.sub(r"\x1b\[[\d;]*m", "", stream.read().decode(errors="replace")).splitlines()
    return []
