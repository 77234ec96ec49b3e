"""Every use of Ray's private API and undocumented behaviour. Check each when Ray is upgraded.

tests/cluster/test_ray_internals.py has a test for each function. Ray is imported inside them, because it reads
environment variables on import and the caller may not have set those yet.
"""

import json
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient


def reread_environment() -> None:
    """Makes Ray read its variables again: loopback mode, authentication and the `RAY_*` system settings."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not ray_constants.IS_WINDOWS_OR_OSX
    )
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def kill_train_controllers() -> None:
    """Ends every Ray Train run of this driver. Ray Train has no call to cancel one."""
    import ray
    from ray._private import state
    from ray._private.worker import global_worker

    driver: Any = global_worker
    for actor in state.actors(job_id=driver.current_job_id).values():
        if actor["ActorClassName"] == "TrainController" and actor["State"] != "DEAD":
            driver.core_worker.kill_actor(ray.ActorID.from_hex(actor["ActorID"]), True)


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
    """Where the launcher leaves its cluster file on the head node.

    If that file exists, Ray reads the cloud's name from it and does not probe the clouds' metadata addresses.
    """
    return home / "ray_bootstrap_config.yaml"


def autoscaler_config(gcs_address: str) -> Path | None:
    """The file of this cluster's autoscaler, from its command line. None if it does not run on this machine."""
    option = "--autoscaling-config="
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        paths = [word.removeprefix(option) for word in words if word.startswith(option)]
        if paths and f"--gcs-address={gcs_address}" in words:
            return Path(paths[0]).expanduser()
    return None
