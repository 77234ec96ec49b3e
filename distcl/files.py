"""Writing a local file whole or not at all."""

import os
import uuid
from pathlib import Path

PARTIAL = ".distcl-partial"


def replace_file(path: Path, content: bytes) -> None:
    """Write so that a kill or a full disk leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
