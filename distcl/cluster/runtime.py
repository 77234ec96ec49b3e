"""Starts an embedded Ray that keeps to this machine, or joins an existing cluster.

Ray reads some of these variables on import, so it is imported only once they are set.
"""

import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from distcl.caller_state import RAY_LOGGERS
from distcl.cluster import reaper
from distcl.cluster.compute import this_machine
from distcl.cluster.ray_internals import (
    only_needed_processes,
    raylet_messages_hidden,
    reread_environment,
    trials_on_started_workers,
)
from distcl.errors import DistclError, InputError, StorageError

LONGEST_TEMP = 22
"""Ray's sockets go in the temporary folder, and their paths are limited to 107 bytes."""
LEAST_TEMP_MB = 50

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # The journal is the record of a search, so Tune's own logs and snapshots would be waste.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def ray_session(address: str | None) -> Iterator[Path]:
    """Starts Ray, or joins the cluster at `address`. Yields a scratch folder that lasts as long as the session."""
    parent = _scratch_parent()
    if "ray" in sys.modules and sys.modules["ray"] and sys.modules["ray"].is_initialized():
        raise InputError("Ray is already running in this process. Shut it down, and pass its address instead.")
    with (
        tempfile.TemporaryDirectory(prefix="distcl-", dir=parent, ignore_cleanup_errors=True) as scratch,
        _environment(_ALWAYS),
        redirect_stdout(sys.stderr),
        _joined(address) if address else _embedded(Path(scratch)),
    ):
        yield Path(scratch)


def _scratch_parent() -> str:
    named = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    usable = (each for each in (named, "/tmp") if len(os.fsencode(each)) <= LONGEST_TEMP and os.access(each, os.W_OK))
    parent = next(usable, None) or tempfile.gettempdir()
    if (free := shutil.disk_usage(parent).free) < LEAST_TEMP_MB * 10**6:
        raise StorageError(
            f"The temporary folder {parent} has {free // 1000:,} kB free, and Ray needs {LEAST_TEMP_MB} MB there. "
            f"Free some space, or set TMPDIR to another folder whose path has at most {LONGEST_TEMP} characters."
        )
    return parent


def _import_ray() -> None:
    try:
        import ray.train
        import ray.tune  # noqa: F401
    except ImportError as error:
        raise DistclError("This needs Ray: pip install 'ray[default,train,tune]~=2.61.0'.") from error
    if not os.environ.get("DISTCL_DEBUG"):
        for name in RAY_LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)


def _init(**options: Any) -> None:
    import ray

    debug = bool(os.environ.get("DISTCL_DEBUG"))
    on_termination = signal.getsignal(signal.SIGTERM)
    ray.init(log_to_driver=debug, logging_level=logging.INFO if debug else logging.CRITICAL, **options)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_termination)  # Ray's handler prints a native stack trace


@contextmanager
def _quiet_then_shut_down() -> Iterator[None]:
    """Shuts Ray down while the raylet's messages are still hidden, since Ray prints the repeated ones only then."""
    import ray

    with nullcontext() if os.environ.get("DISTCL_DEBUG") else raylet_messages_hidden():
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _embedded(scratch: Path) -> Iterator[None]:
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: no address discovery, and loopback only
        "RAY_TMPDIR": str(scratch),
        "RAY_worker_niceness": "0",  # Ray's default starves the workers on a busy machine
        # Nothing reads the metrics, and an exporter thread that is still sending at exit can crash the process.
        "RAY_metrics_report_interval_ms": str(24 * 3600 * 1000),
        "RAY_enable_metrics_collection": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    }
    with _reread_by_ray(variables):
        node = this_machine()[0]
        with _reaper(scratch), _quiet_then_shut_down(), trials_on_started_workers():
            with only_needed_processes(shows_logs=bool(os.environ.get("DISTCL_DEBUG"))):
                _init(address="local", num_cpus=node["CPU"], num_gpus=node["GPU"], include_dashboard=False)
            yield


@contextmanager
def _reread_by_ray(variables: dict[str, str]) -> Iterator[None]:
    """Ray caches its variables. The caller may use Ray before or after distcl, so they are reread on entry and exit."""
    try:
        with _environment(variables):
            _import_ray()
            reread_environment()
            yield
    finally:
        if sys.modules.get("ray"):
            reread_environment()


@contextmanager
def _reaper(scratch: Path) -> Iterator[None]:
    command = [sys.executable, "-P", reaper.__file__, str(scratch)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        yield
    finally:
        process.communicate()  # Popen's own exit would not wait after Ctrl-C


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto":
        _check_reachable(address)
    _import_ray()
    import ray

    with _quiet_then_shut_down():
        try:
            _init(address=address)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {str(error).strip()}") from error
        yield


def _check_reachable(address: str) -> None:
    """Fails at once, where Ray would retry for minutes."""
    if "://" in address:
        raise InputError(
            f"--address takes auto or HOST:PORT on a node of the cluster. For {address}, use `distcl submit`."
        )
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 6379), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from error
