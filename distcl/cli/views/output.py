"""Results go to stdout and all else to stderr. Nothing is read as markup, so users' text stays text."""

import json
import logging
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from distcl.errors import NOTES, InputError
from distcl.files import write_output
from distcl.report.text import printable
from distcl.store.checksums import is_unedited

PIPE_WIDTH = 400


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


out, err = _console(stderr=False), _console(stderr=True)


def say(text: str, style: str = "") -> None:
    err.print(Text(printable(text), style), soft_wrap=True)


class _NoteHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            say(text, "yellow")
        if getattr(record, "once", False):
            self._said.add(text)


def show_notes() -> None:
    """Prints distcl's notes as the rest of the progress is printed."""
    NOTES.handlers = [_NoteHandler()]


def show(text: str, style: str = "") -> None:
    out.print(Text(printable(text), style), soft_wrap=True)


def show_json(document: object) -> None:
    print(json.dumps(document, default=vars, indent=2 if out.is_terminal else None))


def make_table(heading: Sequence[str], rows: Iterable[Sequence[object]], text_columns: Sequence[int] = (0,)) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(heading):
        table.add_column(Text(printable(name)), justify="left" if index in text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


def busy(text: str) -> AbstractContextManager[object]:
    """A spinner on a terminal, and nothing in a pipe."""
    return err.status(text) if err.is_terminal else nullcontext()


def command_line(*words: object) -> str:
    return shlex.join(["distcl", *map(str, words)])


def refuse_to_replace(path: Path) -> None:
    """For a file whose name the user has not given."""
    if os.path.lexists(path) and not (path.is_file() and is_unedited(path.read_bytes())):
        raise InputError(f"{path} exists, and is not as distcl wrote it. Move it away, or choose another name with -o.")


def write_file(path: Path, content: bytes) -> None:
    write_output(path, content)
    say(f"Wrote {path}")
