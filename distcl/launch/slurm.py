"""Jobs through sbatch. The bundle and the log go beside the script, in a folder the nodes must share."""

import os
from dataclasses import replace
from pathlib import Path

from distcl.errors import DistclError, InputError
from distcl.launch.backend import Backend, Snapshot
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.tools import ask, capture, require_tool


class Slurm(Backend):
    def __init__(self, file: ClusterFile) -> None:
        self.script = os.path.abspath(file.path)
        self.jobs = Path(self.script).parent / "distcl-out" / "jobs"

    def commands(self, bundle: Bundle) -> list[list[str]]:
        folder = self.jobs / bundle.id
        return [["sbatch", "--parsable", f"--chdir={folder}", "--output=../%j.log", self.script, *ENTRYPOINT]]

    def start(self, bundle: Bundle) -> str:
        require_tool("sbatch")
        replace(bundle, tear_down=False).write(self.jobs / bundle.id)  # the allocation ends with the job
        return ask(self.commands(bundle)[0]).partition(";")[0]  # the cluster's name may follow

    def poll(self, job: str) -> Snapshot:
        queue = capture(["squeue", "--noheader", "--format=%T", f"--jobs={_checked(job)}"])
        if queue.returncode and "Invalid job id" not in queue.stderr:  # which is how it says that one ended long ago
            raise DistclError(f"squeue failed: {queue.stderr.strip()}")
        log = self.jobs / f"{job}.log"
        ending = None if queue.stdout.strip() else f"it is not in the queue. Its log is {log}."
        return Snapshot(log.read_text(errors="replace") if log.exists() else "", ending)

    def stop(self, job: str) -> None:
        ask(["scancel", _checked(job)])


def _checked(job: str) -> str:
    if not job.isdigit():
        raise InputError(f"A SLURM job is named by its number, not {job}.")
    return job
