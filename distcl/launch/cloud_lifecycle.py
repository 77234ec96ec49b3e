"""Starts and ends the machines of an AWS or GCP cluster, so that no job is killed and none is left by mistake."""

import shlex
import time

from distcl.errors import NOTES, DistclError, InputError
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.lifecycle import down_steps
from distcl.launch.machines import Machine, running_machines, this_user
from distcl.launch.tools import Step, capture, run_step


def start_cloud_cluster(file: ClusterFile, steps: list[Step]) -> None:
    """Leaves a cluster that is running as it is, since `ray up` would restart Ray and so kill its jobs."""
    for check in (step for step in steps if step.advice):
        run_step(check)
    if machines := running_machines(file.document):
        if owner := other_owner(machines):
            raise InputError(
                f"{owner} already has a cluster called {file.name} here. Write a file of your own, with "
                "`distcl cluster init --name`."
            )
        if not (machines[0].is_head and machines[0].is_ready):
            raise InputError(f"{file.name} is still starting, or has no working head. {still_running(file, machines)}")
        return NOTES.warning(
            f"{file.name} is up already, and {life_left(machines)}. No change to its file was applied."
        )
    try:
        for step in (step for step in steps if not step.advice):
            run_step(step)
    except (DistclError, KeyboardInterrupt):
        try:
            if (machines := running_machines(file.document)) and not other_owner(machines):
                NOTES.warning(f"{file.name} did not start, so its head is being ended.")
                end_cloud_cluster(file)
        except DistclError as error:  # the first error follows
            NOTES.warning(f"Its head may still be running: see `distcl cluster status`. {error}")
        raise
    NOTES.warning(f"The head is up. The cluster {life_left(running_machines(file.document))}.")


def end_cloud_cluster(file: ClusterFile) -> None:
    """Believes only the cloud's own list."""
    if running_machines(file.document):
        done = capture(down_steps(file)[-1].command)
        if machines := running_machines(file.document):
            cause = " ".join((done.stdout + done.stderr).split())[-300:]
            raise DistclError(f"`ray down` failed ({cause}). {still_running(file, machines)}")
    NOTES.warning(f"No machine of {file.name} is running.")


def other_owner(machines: list[Machine]) -> str | None:
    return next((machine.owner for machine in machines if machine.owner not in (None, this_user())), None)


def life_left(machines: list[Machine]) -> str:
    ends = [machine.ends for machine in machines if machine.ends]
    if not ends or len(ends) < len(machines):
        return "has no limit on its life"
    return f"ends itself at {local_time(max(ends))} at the latest"


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


def still_running(file: ClusterFile, machines: list[Machine]) -> str:
    command = shlex.join(["distcl", "cluster", "down", str(file.path)])
    return f"The cluster still costs money, and {life_left(machines)}. End it now with: {command}"
