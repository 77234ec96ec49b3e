"""Optuna's journal, kept in a Folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from optuna.storages.journal import BaseJournalBackend

from distcl.store.checked_journal import CheckedJournal
from distcl.store.file_names import JOURNAL
from distcl.store.folder import Folder
from distcl.store.formats import Document


class Journal(BaseJournalBackend):
    """Writes the format of Optuna's JournalFileBackend, but only on `commit`, and with no lock file of its own."""

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        self.file = CheckedJournal(folder, empty)
        self.lines = bytes(self.file.content).splitlines()
        self._content = bytearray(self.file.content)

    def read_logs(self, log_number_from: int) -> list[Document]:
        return json.loads(b"[" + b",".join(self.lines[log_number_from:]) + b"]")

    def append_logs(self, logs: list[Document]) -> None:
        lines = [json.dumps(log, separators=(",", ":")).encode() for log in logs]
        self._content += b"".join(line + b"\n" for line in lines)
        self.lines += lines

    def commit(self) -> None:
        """A journal that was opened as empty replaces the stored one."""
        if new := self._content[len(self.file.content) :]:
            self.file.append(bytes(new))


@contextmanager
def explaining_damage(folder: Folder) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise folder.damaged(JOURNAL) from error
