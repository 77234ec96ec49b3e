"""Jobs through Ray's Jobs API, at a URL."""

import logging
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from distcl.cluster.ray_internals import server_ray_version
from distcl.errors import DistclError, InputError
from distcl.launch.backend import Backend, Running, Snapshot
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.templates import ray_version

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient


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
