"""Finds the image files under a folder, and records what it passes over."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distcl.data.decoding import IMAGE_SUFFIXES
from distcl.data.listing import Inventory
from distcl.errors import InputError

# What operating systems and file servers leave everywhere.
_CLUTTER = frozenset(
    {"__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN", "System Volume Information"}
    | {"lost+found", "@eaDir"}
)


@contextmanager
def readable() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _scan(folder: Path, inventory: Inventory) -> Iterator[os.DirEntry[str]]:
    """A folder's own subfolders and image files, in no order."""
    with os.scandir(folder) as found:
        for entry in found:
            # The last is part of Tiny ImageNet.
            if entry.name in _CLUTTER or entry.name.startswith("._") or entry.name.endswith("_boxes.txt"):
                continue
            if entry.name.startswith("."):
                inventory.leave_out(entry.path, "hidden")
            elif entry.is_symlink() and not os.path.exists(entry):
                inventory.leave_out(entry.path, "a link that leads nowhere")
            elif entry.is_dir() or (entry.is_file() and os.path.splitext(entry.name)[1].lower() in IMAGE_SUFFIXES):
                yield entry
            else:
                inventory.leave_out(entry.path, "not of an image type that distcl reads")


def entries(folder: Path, inventory: Inventory) -> tuple[list[Path], list[Path]]:
    """A folder's own subfolders, and its own images."""
    found = sorted(_scan(folder, inventory), key=lambda entry: entry.name)
    return [Path(each) for each in found if each.is_dir()], [Path(each) for each in found if not each.is_dir()]


def subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _scan(folder, Inventory()) if entry.is_dir())


def _walk(folder: Path, inventory: Inventory) -> Iterator[str]:
    """Links to folders are followed, unless they lead back."""
    waiting, links, visited = [folder], list[Path](), set(folder.resolve().parents)
    while waiting or links:
        current = (waiting or links).pop()  # links last, so that a folder is read under its own name
        if (real := current.resolve()) in visited:
            inventory.leave_out(current, "a link to a folder that is read already")
            continue
        visited.add(real)
        for entry in _scan(current, inventory):
            if entry.is_dir():
                (links if entry.is_symlink() else waiting).append(current / entry.name)
            else:
                yield entry.path
        links.sort(reverse=True)


def find_images(folder: Path, inventory: Inventory) -> list[str]:
    """At any depth, in Path order. They are strings, since a million Paths slow the garbage collector down."""
    # NUL sorts before every character of a name, so this compares the paths folder by folder.
    return sorted(_walk(folder, inventory), key=lambda path: os.path.normpath(path).replace(os.sep, "\0"))


def holds_images(folder: Path) -> bool:
    return any(_walk(folder, Inventory()))
