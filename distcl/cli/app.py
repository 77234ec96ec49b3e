"""The `distcl` command. Its commands import what they need when they run, so that `--help` is quick."""

import io
import os
import signal
import sys
import traceback
import warnings
from typing import Annotated

import typer

from distcl import __version__
from distcl.cli.commands import cluster, models, preparing, results, submit, training
from distcl.cli.views.output import say, show_notes
from distcl.errors import DistclError, InputError, exit_message, package_of
from distcl.kernels.allocator import collect_garbage_seldom, keep_freed_memory

app = typer.Typer(
    help="Tune and train continual-learning image classifiers, from a laptop to a GPU cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    training.tune,
    training.train,
    training.compare,
    training.reproduce,
    results.export,
    results.status,
    results.report,
    models.predict,
    models.evaluate,
    training.extend,
    models.rename,
    models.remove,
    preparing.check,
    preparing.doctor,
    preparing.fetch,
    submit.submit,
):
    app.command()(command)
app.add_typer(cluster.app, name="cluster")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"distcl {__version__}")
        raise typer.Exit


def _finish(invocation: training.Invocation | None, version: bool) -> None:
    """Gets what the command has returned."""
    if invocation:
        training.carry_out(invocation)


@app.callback(result_callback=_finish)
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Schedulers stop a job with SIGTERM, and a shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # distcl's own limit on pixels is stricter, and has its own message.
    warnings.filterwarnings("ignore", message=".*decompression bomb")
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about odd EXIF tags, without the file's name
    keep_freed_memory()
    collect_garbage_seldom()
    show_notes()
    try:
        app(prog_name="distcl")
    except (DistclError, OSError) as error:
        if os.environ.get("DISTCL_DEBUG"):
            raise
        say(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ending:
        # Typer exits once the command has returned. An exit from within the command would pass for success.
        _, *frames = (frame for frame, _ in traceback.walk_tb(ending.__traceback__))
        if not ending.code and "distcl" in map(package_of, frames):
            say(f"Error: {exit_message(ending)}", style="red")
            sys.exit(1)
        if ending.code == 130 and sys.argv[1] in ("tune", "train", "compare", "reproduce", "extend"):
            without = ", without --overwrite," if "--overwrite" in sys.argv else ""
            say(f"Interrupted. The same command{without} resumes.")
        raise
