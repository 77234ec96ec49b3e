"""`distcl submit`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distcl.cli.cluster import DryRun, valid_file
from distcl.cli.output import command_line, say, show
from distcl.errors import InputError

if TYPE_CHECKING:
    from distcl.launch.backend import Backend
    from distcl.launch.cluster_file import ClusterFile


def submit(
    context: typer.Context,
    target: Annotated[str, Argument(metavar="FILE_OR_URL", help="A cluster file, or the URL of a Ray Jobs API.")],
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND...", help="A tune, train or compare command.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Return as soon as the job is submitted.")] = False,
    down: Annotated[bool, Option("--down", help="Have the cluster end itself when the job ends.")] = False,
    attach: Annotated[str | None, Option(metavar="JOB", help="Follow an earlier job.")] = None,
    stop: Annotated[str | None, Option(metavar="JOB", help="Stop a job. Submitting it again resumes it.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Run a command on a cluster, with this distcl and your files. Ctrl-C leaves it running."""
    from distcl.cli.remote_command import bundle_for
    from distcl.launch.cluster_file import ClusterFile

    if sum(map(bool, (command, attach, stop))) != 1:
        raise InputError("Give one of: a command after --, --attach JOB or --stop JOB.")
    if not command and (detach or down or dry_run):
        raise InputError("--detach, --down and --dry-run go with a new command.")
    is_url = target.startswith(("http://", "https://"))
    file = None if is_url else valid_file(Path(target)) if command else ClusterFile.read(Path(target))
    if down and file is None:
        raise InputError("--down needs the cluster's file, not its URL.")
    with closing(_backend(target, file)) as backend:
        if stop:
            backend.stop(stop)
            return say(f"Asked {stop} to stop.")
        job = attach or ""
        if command:
            bundle = bundle_for(context, command, file.results if file else None)
            bundle.tear_down = down
            if dry_run:
                say(f"The cluster would run: {command_line(*bundle.arguments)}")
                return show("\n".join(map(shlex.join, backend.commands(bundle))))
            job = backend.start(bundle)
            say(f"Submitted {job}. Follow it with: {command_line('submit', target, '--attach', job)}")
            if detach:
                return show(job)
        raise typer.Exit(_follow(backend, target, job))


def _follow(backend: "Backend", target: str, job: str) -> int:
    try:
        status, output = backend.follow(job, say)
    except KeyboardInterrupt:
        say(f"Detached. The job goes on. Stop it with: {command_line('submit', target, '--stop', job)}")
        return 130
    print(output, end="")
    return status


def _backend(target: str, file: "ClusterFile | None") -> "Backend":
    from distcl.launch.kubernetes import Kubernetes
    from distcl.launch.ray_jobs import RayJobs, TunnelledRayJobs
    from distcl.launch.slurm import Slurm

    if file is None:
        return RayJobs(target)
    if file.kind == "kubernetes":
        return Kubernetes(file)
    return Slurm(file) if file.kind == "slurm" else TunnelledRayJobs(file)
