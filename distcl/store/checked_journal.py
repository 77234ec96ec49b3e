"""A study's journal with a checksum and a second copy. Training again could not bring back its order and proposals."""

import hashlib
from contextlib import suppress

from distcl.errors import DamagedFileError, note_once
from distcl.store.file_names import JOURNAL, JOURNAL_CHECKSUM
from distcl.store.folder import Folder, note_backup
from distcl.store.journal_file import JournalFile

READS = 3
"""A reader may catch a live search while it rewrites its journal."""


class CheckedJournal:
    """The checksum covers a stated length. A kill may leave lines beyond it, and so may optuna-dashboard."""

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        self.folder, self._backup = folder, folder.backup
        self.content = bytearray() if empty else self._read()
        self._hash = hashlib.sha256(self.content)
        self._files: list[JournalFile] = []

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def append(self, lines: bytes) -> None:
        """The first call also restores either copy, if it differs from what was read."""
        is_first = not self._files
        if is_first:
            self._files = [JournalFile(self.folder), JournalFile(self._backup)]
        if not self.content:
            self._backup.delete(JOURNAL_CHECKSUM)  # of the journal that this one replaces
        for file in self._files:
            if is_first and file.content != self.content:
                file.replace(bytes(self.content + lines))
            elif lines:
                file.append(lines)
        self.content += lines
        self._hash.update(lines)
        self._backup.write_json(JOURNAL_CHECKSUM, {"bytes": len(self.content), "sha256": self.checksum})

    def merge(self) -> None:
        if not self._files:
            self.append(b"")
        for file in self._files:
            file.merge()

    def _read(self) -> bytearray:
        for _ in range(READS):
            expected = self._expected()  # first, since it is written last
            content = JournalFile(self.folder).content
            if expected is None or _agrees(content, *expected):
                return content
        assert expected is not None
        error = self.folder.damaged(JOURNAL, "missing" if self.folder.read(JOURNAL) is None else "damaged")
        if _agrees(copy := JournalFile(self._backup).content, *expected):
            note_backup(error.fault)
            return copy
        if content:
            raise error
        note_once(f"{error.fault}. A rerun rebuilds it from the stored scores.")
        return content

    def _expected(self) -> tuple[int, str] | None:
        with suppress(DamagedFileError):  # it is written again with the next line
            return self._backup.read_as(JOURNAL_CHECKSUM, lambda stored: (stored["bytes"], stored["sha256"]))
        return None


def _agrees(content: bytearray, length: int, checksum: str) -> bool:
    return hashlib.sha256(content[:length]).hexdigest() == checksum
