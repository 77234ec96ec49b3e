"""Writing a local file whole or not at all."""

import os
import uuid
from pathlib import Path

from distcl.errors import InputError

PARTIAL = ".distcl-partial"


def replace_file(path: Path, content: bytes, tag: str = "") -> None:
    """Write so that a kill or a full disk leaves the old file or the new one, never a part.

    A kill can leave the part beside them, under a name that begins with a dot and `tag`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{tag}.{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """For a file that the user has named."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
        else:
            replace_file(path.resolve(), content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
