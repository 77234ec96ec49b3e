"""What a search records as it goes: its journal, and the hours that it has spent.

The journal has a checksum and a backup, since training again cannot bring back its proposals.
"""

import hashlib
import time
from contextlib import suppress
from dataclasses import asdict, dataclass

from distcl.errors import DamagedFileError, note_once
from distcl.store.folder import Folder, note_backup
from distcl.store.formats import JOURNAL, JOURNAL_CHECKSUM, JOURNAL_PARTS, USAGE

READS = 3
"""A reader may catch a live search while it rewrites its journal."""


class Journal:
    """The checksum covers a stated length. A kill may leave lines beyond it, and so may optuna-dashboard."""

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        """A journal that is opened as empty replaces the stored one at its first commit."""
        self.folder, self._backup = folder, folder.backup
        self.content = bytearray() if empty else self._read()
        self._hash, self._stored_length = hashlib.sha256(self.content), len(self.content)
        self._copies: list[JournalFile] = []

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def append(self, lines: bytes) -> None:
        """Nothing is written before `commit`."""
        self.content += lines
        self._hash.update(lines)

    def commit(self) -> None:
        if len(self.content) > self._stored_length:
            self._write()

    def merge(self) -> None:
        """Commits, and leaves each copy as the one file that Optuna reads."""
        self.commit()
        if not self._copies:
            self._write()  # which restores a damaged copy
        for copy in self._copies:
            copy.merge()

    def _write(self) -> None:
        """Each copy gets only the lines that it lacks, so this may be called again after an interruption."""
        if self._stored_length == 0:
            self._backup.delete(JOURNAL_CHECKSUM)  # of the journal that this one replaces
        self._copies = self._copies or [self._open(self.folder), self._open(self._backup)]
        for copy in self._copies:
            if lines := self.content[len(copy.content) :]:
                copy.append(bytes(lines))
        self._backup.write_json(JOURNAL_CHECKSUM, {"bytes": len(self.content), "sha256": self.checksum})
        self._stored_length = len(self.content)

    def _open(self, folder: Folder) -> "JournalFile":
        """Restores the folder's copy, if it differs from what was read."""
        copy = JournalFile(folder)
        if copy.content != self.content[: self._stored_length]:
            copy.replace(bytes(self.content))
        return copy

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


class JournalFile:
    """One copy. On a disk it is one file. A bucket cannot append, so there new lines go into parts, named by offset.

    A part absorbs those before it that are no larger, so there are few parts and each line is rewritten only a few
    times. The driver lock ensures that there is one writer.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.content = bytearray(folder.read(JOURNAL) or b"")
        self._offsets = [0]
        parts = folder.names(JOURNAL_PARTS) if self.content else []
        while f"{len(self.content)}.log" in parts and (part := folder.read(_name(len(self.content)))):
            self._offsets.append(len(self.content))
            self.content += part
        del self.content[self.content.rfind(b"\n") + 1 :]  # what a kill or a full disk left of the last line

    def append(self, lines: bytes) -> None:
        offset = len(self.content)
        if offset == 0:
            return self.replace(lines)
        if self.folder.remote:
            self._write_part(lines)
        else:
            self.merge()  # the folder may be a copy of a bucket
            self.folder.write_from(JOURNAL, offset, lines)
        self.content += lines

    def merge(self) -> None:
        if len(self._offsets) > 1:
            self.folder.write(JOURNAL, bytes(self.content))
            self.folder.delete_folder(JOURNAL_PARTS)
            self._offsets = [0]

    def replace(self, content: bytes) -> None:
        self.merge()
        self.folder.delete_folder(JOURNAL_PARTS)  # any of a journal that was deleted
        self.folder.write(JOURNAL, content)
        self.content = bytearray(content)

    def _write_part(self, lines: bytes) -> None:
        kept, start, end = list(self._offsets), len(self.content), len(self.content) + len(lines)
        while kept and start - kept[-1] <= end - start:
            start = kept.pop()
        self.folder.write(_name(start), bytes(self.content[start:]) + lines)
        absorbed, self._offsets = self._offsets[len(kept) + 1 :], [*kept, start]
        for offset in absorbed:
            self.folder.delete(_name(offset))


def _name(offset: int) -> str:
    return f"{JOURNAL_PARTS}/{offset}.log" if offset else JOURNAL


@dataclass
class Usage:
    """It has a file of its own, so that rebuilding the journal does not renew the budget."""

    hours: float = 0
    """How long jobs have held their devices: GPU-hours, or without a GPU core-hours."""
    tasks: int = 0
    """The tasks that they trained in that time."""
    ends: float | None = None
    """While a search runs: when it is expected to end, in seconds since 1970."""

    def expect_end_in(self, seconds: float) -> None:
        self.ends = time.time() + seconds

    def seconds_left(self) -> float | None:
        return None if self.ends is None else max(0, self.ends - time.time())

    @classmethod
    def read(cls, folder: Folder) -> "Usage":
        usage = folder.read_as(USAGE, lambda each: cls(float(each["hours"]), int(each["tasks"]), each.get("ends")))
        return usage or cls()

    def write(self, folder: Folder) -> None:
        folder.write_json(USAGE, {name: value for name, value in asdict(self).items() if value is not None})
