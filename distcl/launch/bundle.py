"""What is uploaded with a job: this distcl, the local files that its command names, and the command."""

import io
import json
import uuid
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from distcl.config.shipped import PACKAGE, shipped_folder

ENTRYPOINT = ["python", "-m", "distcl.launch.entry"]
RESULT_MARK = "distcl-result "
"""Begins the line of a job's log that has the command's exit status and output."""


@dataclass
class Bundle:
    arguments: list[str]
    files: dict[str, bytes] = field(default_factory=dict)
    results: str | None = None
    """Where a default --out goes."""
    tear_down: bool = False
    wait_minutes: float | None = None
    gpu_hours: float | None = None
    """The command's budget, for the plan."""
    gpu_bytes: int = 0
    """The most that a worker needs of its GPU's memory, for the plan. 0 if it is not known."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])

    def contents(self) -> dict[str, bytes]:
        job: dict[str, object] = {"arguments": self.arguments, "results": self.results, "tear_down": self.tear_down}
        job |= {"wait_minutes": self.wait_minutes}
        contents = {"job.json": json.dumps(job).encode(), **self.files}
        folders = {"distcl": PACKAGE} | {
            f"distcl/{name}": shipped_folder(name) for name in ("search_spaces", "configs", "tables", "clusters")
        }
        for prefix, folder in folders.items():
            for path in sorted(folder.rglob("*")):
                if path.is_file() and "__pycache__" not in path.parts:
                    contents[f"{prefix}/{path.relative_to(folder).as_posix()}"] = path.read_bytes()
        return contents

    def write(self, folder: Path) -> None:
        for name, content in self.contents().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def zipped(self) -> bytes:
        """With one top folder, which Ray requires of a working directory and strips."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self.contents().items():
                archive.writestr(f"job/{name}", content)
        return buffer.getvalue()
