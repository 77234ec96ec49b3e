"""SLURM, through sbatch. A job's bundle and log go beside the script, in a folder that the nodes must share."""

import getpass
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from distcl.errors import DistclError, InputError
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.provider import UPGRADE_STEP, Limits, Provider
from distcl.launch.submit import Running, Snapshot
from distcl.launch.template import Choices, bucket_uri, render
from distcl.launch.tools import Step, ask, capture, require_tools


class Slurm(Provider):
    default_file = "cluster.sh"
    init_options = ("partition", "account", "gpus_per_node")
    results_key = "the comment `# distcl/results:`"
    queue_minutes = 24 * 60  # a queue of hours is normal here, and free

    @property
    def jobs(self) -> Path:
        return Path(self.path).parent / "distcl-out" / "jobs"

    @classmethod
    def fill_template(cls, choices: Choices) -> str:
        results = _results(choices.bucket) if choices.bucket else "CHANGE-ME-BUCKET"
        count = choices.gpus_per_node or 1
        gpus = f"{_gpu_type(choices.gpu)}:{count}" if choices.gpu else count
        site = {name: value for name in ("partition", "account") if (value := getattr(choices, name))}
        return render("slurm.sh.j2", choices, results=results, gpus=gpus, site=site, cpus=max(8, 4 * count))

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        text, options = self.file.text, self.file.document
        if "\r" in text or not text.startswith("#!"):
            yield "sbatch needs a first line of #!, Unix line ends and no byte-order mark."
            return
        syntax = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
        if syntax.returncode:
            yield syntax.stderr.strip()
        if not re.fullmatch(r"[1-9]\d*(-\d+)?", options.get("nodes", "")):
            yield "#SBATCH --nodes must give a number."
        if "cpus-per-task" not in options:
            yield "#SBATCH --cpus-per-task is missing."
        if "RAY_AUTH_MODE=token" not in text:
            yield "RAY_AUTH_MODE must be token."
        if '"$@"' not in text:
            yield 'the script must run its arguments, "$@".'
        if '--num-gpus="${SLURM_GPUS_ON_NODE' in text:
            yield f"SLURM_GPUS_ON_NODE may count GPUs that Ray cannot see, and Ray then fails. {UPGRADE_STEP}"

    def limits(self) -> Limits:
        options = self.file.document
        nodes, gpus = int(options["nodes"].rpartition("-")[2]), options.get("gpus-per-node", "0")
        time = options.get("time", "the partition limit")
        count = gpus.rpartition(":")[2]
        lines = [f"{options['nodes']} nodes with GPUs {gpus} each, for at most {time}"]
        return Limits(lines, nodes, nodes * int(count) if count.isdigit() else 0, _hours(time))

    def up_steps(self) -> list[Step]:
        return [Step(["sbatch", "--test-only", self.path])]

    def down_steps(self) -> list[Step]:
        return [Step(["scancel", f"--name={self.name}", f"--user={getpass.getuser()}"])]

    def commands(self, bundle: Bundle) -> list[list[str]]:
        folder = self.jobs / bundle.id
        return [["sbatch", "--parsable", f"--chdir={folder}", "--output=../%j.log", self.path, *ENTRYPOINT]]

    def start(self, bundle: Bundle) -> str:
        require_tools("sbatch")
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


def _results(bucket: str) -> str:
    if "://" in bucket:
        return bucket_uri(bucket, "s3", "gs")
    folder = os.path.abspath(os.path.expanduser(bucket))
    if re.search(r"[\x00-\x1f]|  #|\s$", folder):  # the script holds it in a comment, which may have a remark
        raise InputError(f"A SLURM script cannot name the folder {folder!r}. Give --bucket another.")
    return folder


def _gpu_type(gpu: str) -> str:
    """The GPU's name at this site, where case matters. If SLURM cannot be asked, lower case is the custom."""
    known = []
    with suppress(DistclError, subprocess.TimeoutExpired):
        listing = capture(["sinfo", "--noheader", "--format=%G"], timeout=10).stdout
        known = sorted(set(re.findall(r"\bgpu:([\w.-]+):\d", listing)))
    if not known:
        return gpu.lower()
    same = [name for name in known if name.lower() == gpu.lower()]
    matches = (
        [gpu] if gpu in known else same or [name for name in known if gpu.lower() in re.split("[_-]", name.lower())]
    )
    if len(matches) != 1:
        raise InputError(f"--gpu {gpu} must name one of this SLURM cluster's types: {', '.join(matches or known)}.")
    return matches[0]


def _hours(text: str) -> float | None:
    """sbatch takes M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. A time of 0 means no limit."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        return None
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    first_unit = 1 if days or len(parts) == 3 else 1 / 60
    return 24 * int(days or 0) + sum(part * first_unit / 60**place for place, part in enumerate(parts)) or None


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
