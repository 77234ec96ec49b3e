"""Errors and notes, which reach the user as one message without a traceback."""

import difflib
import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

NOTES = logging.getLogger("distcl")
"""For what the user should know although the command goes on."""


class DistclError(Exception):
    """The work failed for a reason that the message names. Exit status 1."""


class InputError(DistclError):
    """A setting, file or path is wrong, and nothing was trained. Exit status 2."""


class DamagedFileError(InputError):
    """A stored file is not as distcl wrote it."""

    def __init__(self, fault: str, remedy: str = "") -> None:
        super().__init__(f"{fault}. {remedy}" if remedy else fault)
        self.fault = fault
        """Such as "result.json in baseline is damaged", for a note that goes on to say what is done about it."""


class DivergedError(DistclError):
    """Training produced NaN or infinity. The same settings would do so again."""


class StorageError(DistclError):
    """A folder cannot be written or read, as when its disk is full."""


class FastPathError(DistclError):
    """A fast path failed, or disagrees with eager torch. The run can go on without it."""


def note_once(text: str) -> None:
    """For what a command may come across several times. The command line prints it only the first time."""
    NOTES.warning(text, extra={"once": True})


@contextmanager
def naming_path(path: object) -> Iterator[None]:
    """The error of a failed write, unlike that of a failed open, does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot use {path}: {error.strerror or error}") from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them if none is near."""
    known = sorted(known)
    nearest = [name for name in known if name.endswith(f".{word}")]
    nearest = nearest or difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def first_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {text}".rstrip(".: ")


def innermost_place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The file and line of the last of these calls that is outside Python's own library."""
    outside = [each for each in frames if package_of(each[0]) not in sys.stdlib_module_names]
    return f"{outside[-1][0].f_code.co_filename}, line {outside[-1][1]}"


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def exiting_package(ending: SystemExit) -> str:
    return package_of(list(traceback.walk_tb(ending.__traceback__))[-1][0])


def exit_message(ending: SystemExit) -> str:
    place = innermost_place(traceback.walk_tb(ending.__traceback__))
    return f"The method's code called sys.exit({'' if ending.code is None else repr(ending.code)}) ({place})."


def listed(names: Iterable[object], most: int = 6) -> str:
    """The first few, and how many more there are."""
    every = list(map(str, names))
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")
