"""Why a run's latest launch failed. A study keeps its trials' failures in its journal."""

from dataclasses import asdict, dataclass

from distcl.errors import DamagedFileError, note_once
from distcl.store.file_names import FAILURE
from distcl.store.folder import Folder


@dataclass(frozen=True)
class RunFailure:
    kind: str
    """diverged, stalled, memory, lost or error."""
    reason: str
    task: int
    """The task that it did not finish."""
    last_state: str | None
    """The file, within the folder, of the last state that was stored before the failure."""

    def write(self, folder: Folder) -> None:
        folder.write_json(FAILURE, asdict(self))

    @classmethod
    def read(cls, folder: Folder) -> "RunFailure | None":
        try:
            return folder.read_as(FAILURE, lambda stored: cls(**stored))
        except DamagedFileError as error:
            note_once(f"{error.fault}. It said why the run failed, which a rerun finds out again.")
            return None
