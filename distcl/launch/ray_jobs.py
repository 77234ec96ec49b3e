"""Jobs through Ray's Jobs API, at a URL or through an SSH tunnel to a cloud cluster's head."""

import logging
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from distcl.cluster.ray_internals import server_ray_version
from distcl.errors import DistclError, InputError
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.submit import Backend, Running, Snapshot
from distcl.launch.template import ray_version
from distcl.launch.tools import LAUNCHER_TOOLS, require_tools, tool_environment

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

TUNNEL_SECONDS = 90


class RayJobs(Backend):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._client: JobSubmissionClient | None = None

    def commands(self, bundle: Bundle) -> list[list[str]]:
        options = ["--address", self.url, "--submission-id", f"distcl-{bundle.id}", "--working-dir", "BUNDLE"]
        return [["ray", "job", "submit", *options, "--", *ENTRYPOINT]]

    def start(self, bundle: Bundle) -> str:
        with self._api() as client, tempfile.TemporaryDirectory() as folder:
            theirs = server_ray_version(client)
            if theirs.split(".")[:2] != ray_version().split(".")[:2]:
                raise InputError(f"The cluster has Ray {theirs}, and this distcl needs Ray {ray_version()}.")
            bundle.write(Path(folder))
            return client.submit_job(
                entrypoint=shlex.join(ENTRYPOINT),
                submission_id=f"distcl-{bundle.id}",
                runtime_env={"working_dir": folder, "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "30"}},
                metadata={"command": shlex.join(bundle.arguments)},
            )

    def poll(self, job: str) -> Snapshot:
        with self._api() as client:
            info = client.get_job_info(job)  # before the log, which is then whole if the job has ended
            log = client.get_job_logs(job)
            if info.status == "PENDING":
                return Snapshot(log, None, "Ray is preparing it.", queued=True)
            # A failed job's message goes on to repeat its log.
            ending = (info.message or info.status).partition(", last available logs")[0]
            return Snapshot(log, ending if info.status.is_terminal() else None)

    def stop(self, job: str) -> None:
        with self._api() as client:
            client.stop_job(job)

    def running(self) -> list[Running]:
        with self._api() as client:
            jobs = [job for job in client.list_jobs() if not job.status.is_terminal()]
            return [Running(str(job.submission_id or job.job_id), "job", job.status.lower()) for job in jobs]

    @contextmanager
    def _api(self) -> Iterator["JobSubmissionClient"]:
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        connected = self._client is not None
        try:
            if self._client is None:
                logging.getLogger("ray.dashboard.modules.dashboard_sdk").disabled = True
                logging.getLogger("ray").setLevel(logging.ERROR)
                for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would prefer these to the URL
                    os.environ.pop(name, None)
                self._client = JobSubmissionClient(self.url)
            yield self._client
        except AuthenticationError as error:
            raise InputError(
                f"The cluster at {self.url} refused the request: its token is missing or wrong. "
                "Put the token in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
            ) from error
        except (OSError, ValueError) as error:
            raise (DistclError if connected else InputError)(f"No Ray Jobs API answers at {self.url}.") from error
        except RuntimeError as error:
            raise (InputError if "does not exist" in str(error) else DistclError)(str(error)) from error


class TunnelledJobs(RayJobs):
    def __init__(self, file: ClusterFile) -> None:
        with socket.socket() as probe:
            probe.bind(("", 0))  # only to find a free port
            self.port = probe.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{self.port}")
        self.name = file.name
        self._tunnel_command = ["ray", "dashboard", os.path.abspath(file.path), "--port", str(self.port)]
        self._tunnel: subprocess.Popen[bytes] | None = None

    def commands(self, bundle: Bundle) -> list[list[str]]:
        return [self._tunnel_command, *super().commands(bundle)]

    @contextmanager
    def _api(self) -> Iterator["JobSubmissionClient"]:
        if self._tunnel is None or self._tunnel.poll() is not None:  # a tunnel breaks when a laptop sleeps
            self._open_tunnel()
        with super()._api() as client:
            yield client

    def _open_tunnel(self) -> None:
        require_tools(*LAUNCHER_TOOLS)
        with tempfile.TemporaryFile("w+") as log:
            self._tunnel = subprocess.Popen(
                self._tunnel_command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=tool_environment()
            )
            deadline = time.monotonic() + TUNNEL_SECONDS
            while self._tunnel.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
                    return
                time.sleep(0.2)
            self.close()
            log.seek(0)
            cause = log.read().strip().rpartition("\n")[2]
        raise InputError(f"Cannot reach the head of {self.name}. Has `distcl cluster up` run? ({cause})")

    def close(self) -> None:
        if self._tunnel is not None and self._tunnel.poll() is None:
            launcher = psutil.Process(self._tunnel.pid)
            for process in [launcher, *launcher.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._tunnel.wait()
