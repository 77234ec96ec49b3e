"""`distcl submit`."""

import math
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distcl.cli.commands.cluster import DryRun, backend_for, describe_limits, valid_file
from distcl.cli.views.output import command_line, say, show
from distcl.errors import DistclError, InputError

if TYPE_CHECKING:
    from distcl.launch.backend import Backend
    from distcl.launch.bundle import Bundle
    from distcl.launch.cluster_file import ClusterFile

MOST_WAIT_MINUTES = 30 * 24 * 60


def submit(
    context: typer.Context,
    target: Annotated[str, Argument(metavar="FILE_OR_URL", help="A cluster file, or the URL of a Ray Jobs API.")],
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND...", help="A tune, train or compare command.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Return as soon as the job is submitted.")] = False,
    down: Annotated[
        bool, Option("--down", help="Have the cluster end itself when the job ends, in whatever way.")
    ] = False,
    wait_minutes: Annotated[
        float | None,
        Option(metavar="N", help="Give up after this long without nodes. Default: 30, or a day in SLURM's queue."),
    ] = None,
    attach: Annotated[str | None, Option(metavar="JOB", help="Follow an earlier job.")] = None,
    stop: Annotated[str | None, Option(metavar="JOB", help="Stop a job. Submitting it again resumes it.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Run a command on a cluster, with this distcl and your files. Ctrl-C leaves it running."""
    from distcl.launch.cluster_file import ClusterFile
    from distcl.launch.ray_jobs import RayJobs

    if sum(map(bool, (command, attach, stop))) != 1:
        raise InputError("Give one of: a command after --, --attach JOB or --stop JOB.")
    if not command and (detach or down or dry_run):
        raise InputError("--detach, --down and --dry-run go with a new command.")
    if wait_minutes is not None and not 0 < wait_minutes <= MOST_WAIT_MINUTES:
        raise InputError(f"--wait-minutes must be above 0 and at most {MOST_WAIT_MINUTES}, not {wait_minutes:g}.")
    is_url = target.startswith(("http://", "https://"))
    file = None if is_url else valid_file(Path(target)) if command else ClusterFile.read(Path(target))
    if down and file is None:
        raise InputError("--down needs the cluster's file, not its URL.")
    with closing(backend_for(file) if file else RayJobs(target)) as backend:
        if stop:
            backend.stop(stop)
            return say(f"Asked {stop} to stop.")
        # A job may have been submitted with a longer wait, so merely watching it must not stop it.
        job, minutes = attach or "", wait_minutes or (math.inf if attach else backend.queue_minutes)
        if command:
            bundle = _bundle(context, command, file, down and not dry_run)
            bundle.tear_down, bundle.wait_minutes = down, wait_minutes
            if dry_run:
                say(f"The cluster would run: {command_line(*bundle.arguments)}")
                return show("\n".join(map(shlex.join, backend.commands(bundle))))
            with _ending_cluster_on_error(backend, down):
                job = backend.start(bundle)
            say(f"Submitted {job}. Follow it with: {command_line('submit', target, '--attach', job)}")
            if detach:
                return show(job)
        with _ending_cluster_on_error(backend, down):
            try:
                status, output = backend.follow(job, say, minutes)
            except KeyboardInterrupt:
                say(f"Detached. The job goes on. Stop it with: {command_line('submit', target, '--stop', job)}")
                raise typer.Exit(130) from None
        print(output, end="", flush=True)
        if down:
            backend.end_cluster()
        raise typer.Exit(status)


def _bundle(context: typer.Context, command: list[str], file: "ClusterFile | None", down: bool) -> "Bundle":
    from distcl.cli.remote_command import bundle_for

    try:
        bundle = bundle_for(context, command, file)
    except BaseException:
        if down and file and file.is_launcher:  # a typing error should not cost a new start of the cluster
            ending = command_line("cluster", "down", file.path)
            say(f"Nothing was submitted, so --down has not ended {file.name}. This does: {ending}", style="yellow")
        raise
    if file:
        say(describe_limits(file, bundle.gpu_hours))
    return bundle


@contextmanager
def _ending_cluster_on_error(backend: "Backend", down: bool) -> Iterator[None]:
    try:
        yield
    except (DistclError, KeyboardInterrupt):
        try:
            if down:
                backend.end_cluster()
        except DistclError as error:  # the first error follows
            say(str(error), style="red")
        raise
