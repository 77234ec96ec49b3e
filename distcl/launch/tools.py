"""Runs the command-line tools of Ray, the clouds and the schedulers."""

import os
import shutil
import subprocess
import sysconfig
from typing import NamedTuple

from distcl.errors import DistclError, InputError

LAUNCHER_TOOLS = ("ray", "ssh", "rsync")
_SLURM = "Run distcl on the SLURM cluster's login node."
_HOW_TO_GET = {
    "aws": "Install the AWS CLI, then run `aws configure`.",
    "gcloud": "Install the Google Cloud CLI, then run `gcloud auth application-default login`.",
    "kubectl": "Install kubectl, and point it at your cluster.",
    "ray": "Install it with: pip install 'ray[default,train,tune]'.",
    "ssh": "Install an OpenSSH client.",
    "rsync": "Install rsync.",
    **dict.fromkeys(("sbatch", "scancel", "sinfo", "squeue"), _SLURM),
}


class Step(NamedTuple):
    command: list[str]
    advice: str | None = None
    """Makes the step a silent check, and says what to do if it fails."""
    expects: tuple[str, ...] = ()
    """Words that a check must print in order to pass."""


def tool_environment() -> dict[str, str]:
    """Puts distcl's own Python environment on the path, even if it is not activated, so that its `ray` is used."""
    return os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])}


def require_tools(*names: str) -> None:
    for name in names:
        if shutil.which(name, path=tool_environment()["PATH"]) is None:
            raise InputError(f"{name} is not installed. {_HOW_TO_GET[name]}")


def capture(
    command: list[str], stdin: str | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    require_tools(command[0])
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, errors="replace", env=tool_environment(), timeout=timeout
    )


def ask(command: list[str], stdin: str | None = None) -> str:
    done = capture(command, stdin)
    if done.returncode:
        raise DistclError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def run_step(step: Step) -> None:
    if step.advice:
        done = capture(step.command)
        if done.returncode:
            raise InputError(f"{step.advice} ({' '.join(done.stderr.split())[-300:]})")
        if missing := [word for word in step.expects if word not in done.stdout.split()]:
            raise InputError(f"{step.advice} (missing: {', '.join(missing)})")
        return
    require_tools(step.command[0])
    if status := subprocess.run(step.command, stdout=2, env=tool_environment()).returncode:
        raise DistclError(f"`{' '.join(step.command[:2])}` failed with status {status}. Its output is above.")
