"""Jobs on the AWS or GCP machines of Ray's launcher."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from distcl.errors import NOTES, DistclError, InputError
from distcl.launch.backend import POLL_SECONDS, Running
from distcl.launch.bundle import Bundle
from distcl.launch.cloud_lifecycle import end_cloud_cluster, life_left, still_running
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.lifecycle import require_cloud_packages
from distcl.launch.limits import machine_type
from distcl.launch.machines import Machine, running_machines
from distcl.launch.ray_jobs import RayJobs
from distcl.launch.tunnel import Tunnel

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

TEARDOWN_READY = "The cluster will end itself after this job."
SILENT_HEAD_SECONDS = 90
"""How long a head that no longer answers gets to end the cluster by itself."""


class CloudCluster(RayJobs):
    def __init__(self, file: ClusterFile) -> None:
        self.file, self._tunnel = file, Tunnel(file)
        self._ends_itself = False
        super().__init__(f"http://127.0.0.1:{self._tunnel.port}")

    def commands(self, bundle: Bundle) -> list[list[str]]:
        return [self._tunnel.command, *super().commands(bundle)]

    def start(self, bundle: Bundle) -> str:
        """With `--down`, this returns only once the head has taken on the ending. The laptop may then close."""
        if not (machines := self._machines()):
            raise InputError(f"{self.file.name} is not running. Start it with `distcl cluster up`.")
        NOTES.warning(f"{self.file.name} {life_left(machines)}.")
        job = super().start(bundle)
        while bundle.tear_down and not self._ends_itself:
            time.sleep(POLL_SECONDS)
            snapshot = self.poll(job)
            self._ends_itself = TEARDOWN_READY in snapshot.log
            if snapshot.ending and not self._ends_itself:
                raise DistclError(f"The job {job} did not begin. {snapshot.log.strip()[-500:] or snapshot.ending}")
        return job

    def running(self) -> list[Running]:
        machines = self._machines()
        found = [
            Running(
                each.id,
                f"{machine_type(self.file, each.node_type)} {'head' if each.is_head else 'worker'}",
                "ready" if each.is_ready else each.state,
                each.owner,
                each.ends,
            )
            for each in machines
        ]
        try:
            return found + (super().running() if machines and machines[0].is_head and machines[0].is_ready else [])
        except DistclError as error:
            NOTES.warning(f"Its jobs are not listed. {error}")
            return found

    def end_cluster(self) -> None:
        """The head would do this too. Doing it from here is quicker, and shows that it worked."""
        deadline = time.monotonic() + SILENT_HEAD_SECONDS * self._ends_itself
        while (machines := self._machines()) and machines[0].is_head:
            with suppress(DistclError):
                if not (jobs := super().running()):
                    break
                then = "It will end itself after them." if self._ends_itself else still_running(self.file, machines)
                return NOTES.warning(f"{self.file.name} still has jobs: {', '.join(job.name for job in jobs)}. {then}")
            # The jobs on a head that cannot be asked may be alive, or a colleague's.
            if time.monotonic() > deadline:
                raise DistclError(f"The head does not say whether it has jobs. {still_running(self.file, machines)}")
            time.sleep(POLL_SECONDS)
        self.close()
        end_cloud_cluster(self.file)

    def close(self) -> None:
        self._tunnel.close()

    def _machines(self) -> list[Machine]:
        require_cloud_packages(self.file)
        return running_machines(self.file.document)

    @contextmanager
    def _api(self) -> Iterator["JobSubmissionClient"]:
        self._tunnel.keep_open()
        with super()._api() as client:
            yield client
