"""`distcl submit`."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distcl.cli.commands.cluster import DryRun, describe_limits, show_commands
from distcl.cli.views.output import command_line, say, show
from distcl.errors import DistclError, InputError
from distcl.report.text import gpu_memory

if TYPE_CHECKING:
    from distcl.launch.bundle import Bundle
    from distcl.launch.provider import Provider
    from distcl.launch.submit import Backend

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
    from distcl.launch.providers import open_cluster
    from distcl.launch.ray_jobs import RayJobs

    if sum(map(bool, (command, attach, stop))) != 1:
        raise InputError("Give one of: a command after --, --attach JOB or --stop JOB.")
    if not command and (detach or down or dry_run):
        raise InputError("--detach, --down and --dry-run go with a new command.")
    if wait_minutes is not None and not 0 < wait_minutes <= MOST_WAIT_MINUTES:
        raise InputError(f"--wait-minutes must be above 0 and at most {MOST_WAIT_MINUTES}, not {wait_minutes:g}.")
    cluster = None if target.startswith(("http://", "https://")) else open_cluster(Path(target))
    if down and cluster is None:
        raise InputError("--down needs the cluster's file, not its URL.")
    with closing(cluster or RayJobs(target)) as backend:
        if stop:
            backend.stop(stop)
            return say(f"Asked {stop} to stop.")
        # A job may have been submitted with a longer wait, so merely watching it must not stop it.
        job, minutes = attach or "", wait_minutes or (math.inf if attach else backend.queue_minutes)
        if command:
            bundle = _bundle(context, command, cluster, down and not dry_run)
            bundle.tear_down, bundle.wait_minutes = down, wait_minutes
            if dry_run:
                say(f"The cluster would run: {command_line(*bundle.arguments)}")
                return show_commands(backend.commands(bundle))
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
            backend.down_after_job()
        raise typer.Exit(status)


def _bundle(context: typer.Context, command: list[str], cluster: "Provider | None", down: bool) -> "Bundle":
    from distcl.cli.remote_command import bundle_for

    if cluster is None:
        return bundle_for(context, command, None)
    try:
        cluster.require_valid()
        bundle = bundle_for(context, command, cluster)
        say(describe_limits(cluster, bundle.gpu_hours))
        if bundle.gpu_bytes:
            say(gpu_memory(bundle.gpu_bytes))
    except BaseException:
        if down and cluster.outlives_jobs:  # a typing error should not cost a new start of the cluster
            ending = command_line("cluster", "down", cluster.file.path)
            say(f"Nothing was submitted, so --down has not ended {cluster.name}. This does: {ending}", style="yellow")
        raise
    return bundle


@contextmanager
def _ending_cluster_on_error(backend: "Backend", down: bool) -> Iterator[None]:
    try:
        yield
    except (DistclError, KeyboardInterrupt):
        try:
            if down:
                backend.down_after_job()
        except DistclError as error:  # the first error follows
            say(str(error), style="red")
        raise
