"""`distcl cluster`."""

import shlex
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distcl.cli.options import Json
from distcl.cli.views.output import command_line, make_table, out, say, show, show_json, write_file
from distcl.errors import InputError

if TYPE_CHECKING:
    from distcl.launch.backend import Backend
    from distcl.launch.cluster_file import ClusterFile
    from distcl.launch.tools import Step

app = typer.Typer(help="Write, check, start, list and end a cluster.", no_args_is_help=True, rich_markup_mode=None)
File = Annotated[Path, Argument(metavar="FILE", help="A file from `distcl cluster init`.")]
DEFAULT_FILE = Path("cluster.yaml")
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the commands, and run none.")]


@app.command()
def init(
    kind: Annotated[str, Argument(metavar="aws|gcp|kubernetes|slurm")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: cluster.yaml, or cluster.sh for SLURM.")
    ] = None,
    bucket: Annotated[
        str | None, Option(metavar="NAME", help="For results: a bucket, a URI, or on SLURM a folder.")
    ] = None,
    region: Annotated[
        str | None, Option(metavar="NAME", help="The cloud's region. On GCP, a zone will do too.")
    ] = None,
    gpu: Annotated[str | None, Option(metavar="TYPE", help="Such as L4 (the clouds' default), A100 or H100.")] = None,
    max_nodes: Annotated[int, Option(metavar="N", help="The most GPU nodes.")] = 4,
    max_hours: Annotated[
        float | None, Option(metavar="N", help="The limit on the cluster's life. Default: 24.")
    ] = None,
    price: Annotated[float | None, Option(metavar="MONEY", help="Of one GPU node for an hour, to show costs.")] = None,
    project: Annotated[str | None, Option(metavar="ID", help="The GCP project.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="An image built from distcl's Dockerfile.")] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The cluster's name. Default: distcl-USER.")
    ] = None,
) -> None:
    """Write a cluster file."""
    from distcl.config.validation import options_from
    from distcl.launch.templates import PYTHON_TAG, Choices, default_file_name, fill_template, ray_version

    choices = options_from(
        Choices,
        kind=kind,
        name=name,
        region=region,
        gpu=gpu,
        max_nodes=max_nodes,
        max_hours=max_hours,
        price=price,
        bucket=bucket,
        project=project,
        image=image,
    )
    text = fill_template(choices)
    output = output or Path(default_file_name(kind))
    if output.is_file():
        raise InputError(f"{output} exists. Remove it, or choose another with -o.")
    write_file(output, text.encode())
    if kind == "kubernetes":
        versions = f"--build-arg RAY={ray_version()} --build-arg PYTHON={PYTHON_TAG.removeprefix('py')}"
        say(f"Build its image in a distcl checkout: docker build {versions} --tag {image or 'IMAGE'} .")
    if "CHANGE-ME" in text:
        say("Replace each CHANGE-ME in it.", style="yellow")
    say(f"Next: {command_line('cluster', 'up', output)}", style="bold")


def valid_file(path: Path) -> "ClusterFile":
    from distcl.launch.checks import require_valid
    from distcl.launch.cluster_file import ClusterFile

    file = ClusterFile.read(path)
    require_valid(file)
    return file


def describe_limits(file: "ClusterFile", gpu_hours: float | None = None) -> str:
    from distcl.launch.limits import limits_of
    from distcl.report.wording import machine_time

    limits, price = limits_of(file), file.price
    lines = [f"The most that {file.name} ({file.kind}) can start:", *limits.lines]
    if limits.hours:
        lines.append(f"the GPU nodes can use up to {machine_time(limits.workers * limits.hours, price)}")
    if gpu_hours and limits.gpus:
        needed = machine_time(gpu_hours * limits.workers / limits.gpus, price)
        lines.append(f"the budget of {gpu_hours:g} GPU-hours is {needed}, without the time to start nodes and to idle")
    return "\n  ".join(lines)


def backend_for(file: "ClusterFile") -> "Backend":
    from distcl.launch.cloud_cluster import CloudCluster
    from distcl.launch.kubernetes import Kubernetes
    from distcl.launch.slurm import Slurm

    if file.is_launcher:
        return CloudCluster(file)
    return Slurm(file) if file.kind == "slurm" else Kubernetes(file)


@app.command()
def check(path: File = DEFAULT_FILE) -> None:
    """Check a cluster file, without a network."""
    file = valid_file(path)
    show(f"{path} is valid. Results go to {file.results}\n{describe_limits(file)}")


@app.command()
def up(path: File = DEFAULT_FILE, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Start the cluster. For Kubernetes and SLURM, check that a job could start."""
    from distcl.launch.cloud_lifecycle import start_cloud_cluster
    from distcl.launch.lifecycle import up_steps
    from distcl.launch.tools import run_step

    file = valid_file(path)
    say(describe_limits(file))
    steps = up_steps(file)
    if dry_run:
        return _show_steps(steps)
    _require_tools(file, steps)
    if file.is_launcher:
        if not yes:
            _confirm("Start it?")
        start_cloud_cluster(file, steps)
    else:
        for step in steps:
            run_step(step)
        say("It is accepted. Nodes start with each job.")
    say(f"Next: {command_line('submit', path, '--', 'tune', 'cifar100')}", style="bold")


@app.command()
def status(path: File = DEFAULT_FILE, as_json: Json = False) -> None:
    """List the cluster's machines and jobs."""
    from distcl.launch.cloud_lifecycle import local_time

    file = _named_file(path)
    with closing(backend_for(file)) as backend:
        running = backend.running()
    if as_json:
        return show_json({"cluster": file.name, "running": [each._asdict() for each in running]})
    if not running:
        return show(f"Nothing of {file.name} is running.")
    rows = [[*each[:3], each.owner or "", local_time(each.ends) if each.ends else ""] for each in running]
    out.print(make_table(["Name", "Kind", "State", "Owner", "Ends by"], rows, text_columns=range(5)))


@app.command()
def down(path: File = DEFAULT_FILE, yes: Yes = False, dry_run: DryRun = False) -> None:
    """End the cluster and its jobs. Results stay where they are."""
    from distcl.launch.cloud_lifecycle import end_cloud_cluster, other_owner
    from distcl.launch.lifecycle import down_steps
    from distcl.launch.machines import running_machines
    from distcl.launch.tools import run_step

    file = _named_file(path)
    *checks, ending = steps = down_steps(file)
    if dry_run:
        return _show_steps(steps)
    _require_tools(file, steps)
    for check in checks:
        run_step(check)
    owner = other_owner(running_machines(file.document)) if file.is_launcher else None
    if not yes and (owner or sys.stdin.isatty()):
        _confirm(f"End {file.name} and its jobs?" + (f" It was started by {owner}." if owner else ""))
    end_cloud_cluster(file) if file.is_launcher else run_step(ending)


def _named_file(path: Path) -> "ClusterFile":
    """Not validated, so that a flawed file can still find and end its cluster."""
    from distcl.launch.cluster_file import ClusterFile

    file = ClusterFile.read(path)
    if not file.name:
        raise InputError(f"{path} does not name its cluster.")
    return file


def _show_steps(steps: list["Step"]) -> None:
    show("\n".join(shlex.join(step.command) for step in steps))


def _require_tools(file: "ClusterFile", steps: list["Step"]) -> None:
    from distcl.launch.lifecycle import require_launcher
    from distcl.launch.tools import require_tool

    require_launcher(file)
    for step in steps:
        require_tool(step.command[0])


def _confirm(question: str) -> None:
    say(f"{question} [y/N]", style="bold")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Not confirmed, so nothing was done. --yes skips the question.")
