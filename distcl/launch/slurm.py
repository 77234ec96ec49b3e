"""Jobs through sbatch. The bundle and the log go beside the script, in a folder the nodes must share."""

import getpass
import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from distcl.errors import DistclError, InputError
from distcl.launch.backend import Backend, Running, Snapshot
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.tools import ask, capture, require_tool


class Slurm(Backend):
    queue_minutes = 24 * 60  # a queue of hours is normal here, and free

    def __init__(self, file: ClusterFile) -> None:
        self.name = file.name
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
        selection = f"--jobs={_checked(job)}"
        active = _queue("%T|%R", selection)  # before the log, which is then whole if the job has ended
        path = self.jobs / f"{job}.log"
        log = path.read_text(errors="replace") if path.exists() else ""
        if not active:
            ended = _queue("%T", selection, "--states=all")
            return Snapshot(
                log, f"SLURM {f'calls it {ended[0][0]}' if ended else 'does not list it'}. Its log is {path}."
            )
        state, reason = active[0]
        if state in ("PENDING", "CONFIGURING"):
            return Snapshot(log, None, f"SLURM has it {state.lower()} {reason}.", queued=True)
        return Snapshot(log, None)

    def stop(self, job: str) -> None:
        ask(["scancel", _checked(job)])

    def running(self) -> list[Running]:
        jobs = _queue("%i|%u|%e|%T|%R", f"--name={self.name}", f"--user={getpass.getuser()}")
        return [
            Running(job, "job", f"{state.lower()} {place}", user, _timestamp(ends))
            for job, user, ends, state, place in jobs
        ]


def _queue(fields: str, *selection: str) -> list[list[str]]:
    queue = capture(["squeue", "--noheader", f"--format={fields}", *selection])
    if queue.returncode and "Invalid job id" not in queue.stderr:  # which is how it says that one ended long ago
        raise DistclError(f"squeue failed: {queue.stderr.strip()}")
    return [line.split("|", fields.count("|")) for line in queue.stdout.splitlines()]


def _timestamp(text: str) -> float | None:
    with suppress(ValueError):  # a pending job has no end yet
        return datetime.fromisoformat(text).timestamp()
    return None


def _checked(job: str) -> str:
    if not job.isdigit():
        raise InputError(f"A SLURM job is named by its number, not {job}.")
    return job
