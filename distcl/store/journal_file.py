"""A study's journal as bytes: lines that are added to the end, without writing the earlier ones again."""

from distcl.store.file_names import JOURNAL, JOURNAL_PARTS
from distcl.store.folder import Folder


class JournalFile:
    """On a disk it is one file. A bucket cannot append, so there new lines go into parts, named by their offset.

    A part absorbs those before it that are no larger, so there are few parts and each line is rewritten only a few
    times. `merge` leaves the one file that Optuna reads. The driver lock ensures that there is one writer.
    """

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        self.folder = folder
        self.content = bytearray(b"" if empty else folder.read(JOURNAL) or b"")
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
