"""`distcl cluster`."""

import shlex
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from distcl.cli.options import Json
from distcl.cli.views.output import command_line, make_table, out, say, show, show_json, write_file
from distcl.errors import InputError

if TYPE_CHECKING:
    from distcl.launch.provider import Provider

app = typer.Typer(help="Write, check, start, list and end a cluster.", no_args_is_help=True, rich_markup_mode=None)
File = Annotated[Path, Argument(metavar="FILE", help="A file from `distcl cluster init`.")]
DEFAULT_FILE = Path("cluster.yaml")
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the commands, and run none.")]


@app.command()
def init(
    context: typer.Context,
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
    partition: Annotated[str | None, Option(metavar="NAME", help="The SLURM partition.")] = None,
    account: Annotated[str | None, Option(metavar="NAME", help="The SLURM account that pays.")] = None,
    gpus_per_node: Annotated[int | None, Option(metavar="N", help="On SLURM. Default: 1.")] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The cluster's name. Default: distcl-USER.")
    ] = None,
) -> None:
    """Write a cluster file."""
    from distcl.config.validation import options_from
    from distcl.launch.providers import PROVIDERS, new_cluster_file
    from distcl.launch.template import Choices

    choices = options_from(Choices, **{option: context.params[option] for option in Choices.model_fields})
    output = output or Path(PROVIDERS[kind].default_file)
    if output.is_file():
        raise InputError(f"{output} exists. Remove it, or choose another with -o.")
    text = new_cluster_file(choices)
    write_file(output, text.encode())
    if "CHANGE-ME" in text:
        say("Replace each CHANGE-ME in it.", style="yellow")
    say(f"Next: {command_line('cluster', 'up', output)}", style="bold")


@app.command()
def check(path: File = DEFAULT_FILE) -> None:
    """Check a cluster file, without a network."""
    cluster = _open(path)
    cluster.require_valid()
    show(f"{path} is valid. Results go to {cluster.file.results}\n{describe_limits(cluster)}")


@app.command()
def up(path: File = DEFAULT_FILE, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Start the cluster. For Kubernetes and SLURM, check that a job could start."""
    cluster = _open(path)
    cluster.require_valid()
    say(describe_limits(cluster))
    if dry_run:
        return show_commands(step.command for step in cluster.up_steps())
    cluster.up(confirm=lambda: None if yes else _confirm("Start it?"))
    say(f"Next: {command_line('submit', path, '--', 'tune', 'cifar100')}", style="bold")


@app.command()
def status(path: File = DEFAULT_FILE, as_json: Json = False) -> None:
    """List the cluster's machines and jobs."""
    from distcl.launch.machines import local_time

    with closing(_open(path)) as cluster:
        running = cluster.running()
    if as_json:
        return show_json({"cluster": cluster.name, "running": [each._asdict() for each in running]})
    if not running:
        return show(f"Nothing of {cluster.name} is running.")
    rows = [[*each[:3], each.owner or "", local_time(each.ends) if each.ends else ""] for each in running]
    out.print(make_table(["Name", "Kind", "State", "Owner", "Ends by"], rows, text_columns=range(5)))


@app.command()
def down(path: File = DEFAULT_FILE, yes: Yes = False, dry_run: DryRun = False) -> None:
    """End the cluster and its jobs. Results stay where they are."""
    cluster = _open(path)
    if dry_run:
        return show_commands(step.command for step in cluster.down_steps())

    def confirm(owner: str | None) -> None:
        if not yes and (owner or sys.stdin.isatty()):
            _confirm(f"End {cluster.name} and its jobs?" + (f" It was started by {owner}." if owner else ""))

    cluster.down(confirm)


def describe_limits(cluster: "Provider", gpu_hours: float | None = None) -> str:
    from distcl.report.text import machine_time

    limits, price = cluster.limits(), cluster.file.price
    lines = [f"The most that {cluster.name} ({cluster.file.kind}) can start:", *limits.lines]
    if limits.hours:
        lines.append(f"the GPU nodes can use up to {machine_time(limits.workers * limits.hours, price)}")
    if gpu_hours and limits.gpus:
        needed = machine_time(gpu_hours * limits.workers / limits.gpus, price)
        lines.append(f"the budget of {gpu_hours:g} GPU-hours is {needed}, without the time to start nodes and to idle")
    return "\n  ".join(lines)


def show_commands(commands: Iterable[list[str]]) -> None:
    show("\n".join(map(shlex.join, commands)))


def _open(path: Path) -> "Provider":
    from distcl.launch.providers import open_cluster

    return open_cluster(path)


def _confirm(question: str) -> None:
    say(f"{question} [y/N]", style="bold")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Not confirmed, so nothing was done. --yes skips the question.")
