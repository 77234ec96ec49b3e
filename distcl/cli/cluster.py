"""`distcl cluster`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distcl.cli.output import command_line, say, show, write_file
from distcl.errors import InputError

if TYPE_CHECKING:
    from distcl.launch.cluster_file import ClusterFile
    from distcl.launch.tools import Step

app = typer.Typer(help="Write, check, start and end a cluster.", no_args_is_help=True, rich_markup_mode=None)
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
    project: Annotated[str | None, Option(metavar="ID", help="The GCP project.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="An image built from distcl's Dockerfile.")] = None,
    name: Annotated[str, Option(metavar="NAME", help="The cluster's name.")] = "distcl",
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


def _limits(file: "ClusterFile") -> str:
    return "\n  ".join([f"The most that {file.name} ({file.kind}) can start:", *file.most_started()])


@app.command()
def check(path: File = DEFAULT_FILE) -> None:
    """Check a cluster file, without a network."""
    file = valid_file(path)
    show(f"{path} is valid. Results go to {file.results}\n{_limits(file)}")


@app.command()
def up(path: File = DEFAULT_FILE, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Start the cluster. For Kubernetes and SLURM, check that a job could start."""
    from distcl.launch.lifecycle import up_steps

    file = valid_file(path)
    say(_limits(file))
    starts_now = file.kind in ("aws", "gcp")
    _run_steps(file, up_steps(file), "Start it?" if starts_now and not yes else None, dry_run)
    if not dry_run:
        say("The head is up." if starts_now else "It is accepted. Nodes start with each job.")
        say(f"Next: {command_line('submit', path, '--', 'tune', 'cifar100')}", style="bold")


@app.command()
def down(path: File = DEFAULT_FILE, yes: Yes = False, dry_run: DryRun = False) -> None:
    """End the cluster and its jobs. Results stay where they are."""
    from distcl.launch.cluster_file import ClusterFile
    from distcl.launch.lifecycle import down_steps

    file = ClusterFile.read(path)  # not validated, so that a flawed file can still end its cluster
    if not file.name:
        raise InputError(f"{path} does not name its cluster.")
    asks = not yes and sys.stdin.isatty()
    _run_steps(file, down_steps(file), f"End {file.name} and its jobs?" if asks else None, dry_run)


def _run_steps(file: "ClusterFile", steps: list["Step"], question: str | None, dry_run: bool) -> None:
    from distcl.launch.lifecycle import require_launcher
    from distcl.launch.tools import require_tool, run_step

    if dry_run:
        return show("\n".join(shlex.join(step.command) for step in steps))
    require_launcher(file)
    for step in steps:
        require_tool(step.command[0])
    if question:
        say(f"{question} [y/N]", style="bold")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("Not confirmed, so nothing was done. --yes skips the question.")
    for step in steps:
        run_step(step)
