"""Optuna's journal file, kept in a Folder."""

import json

from optuna.storages.journal import BaseJournalBackend

from distcl.search.ledger import journal_lines, parse_lines
from distcl.store.file_names import JOURNAL
from distcl.store.folder import Folder
from distcl.store.formats import Document


class Journal(BaseJournalBackend):
    """Writes the format of Optuna's JournalFileBackend, but only on `commit`, and then whole.

    So a kill or a full disk cannot leave half a line, half a trial or a stale lock, and an object store,
    which cannot append, can hold it. The driver lock ensures that there is one writer.
    """

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        self.folder = folder
        self.lines = [] if empty else journal_lines(folder)
        self.committed = len(self.lines)

    def read_logs(self, log_number_from: int) -> list[Document]:
        return parse_lines(self.lines[log_number_from:])

    def append_logs(self, logs: list[Document]) -> None:
        self.lines += [json.dumps(log, separators=(",", ":")).encode() for log in logs]

    def commit(self) -> None:
        if len(self.lines) > self.committed:
            self.folder.write(JOURNAL, b"\n".join(self.lines) + b"\n")
            self.committed = len(self.lines)
