"""What a study has spent. It has a file of its own, so that rebuilding the journal does not renew the budget."""

from dataclasses import asdict, dataclass

from distcl.store.file_names import USAGE
from distcl.store.folder import Folder


@dataclass
class Usage:
    hours: float = 0
    """How long jobs have held their devices: GPU-hours, or without a GPU core-hours."""
    tasks: int = 0
    """The tasks that they trained in that time."""

    @classmethod
    def read(cls, folder: Folder) -> "Usage":
        return folder.read_as(USAGE, lambda stored: cls(float(stored["hours"]), int(stored["tasks"]))) or cls()

    def write(self, folder: Folder) -> None:
        folder.write_json(USAGE, asdict(self))
