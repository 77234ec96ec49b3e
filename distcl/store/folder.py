"""A folder of results. It changes only the files that distcl wrote, and checks those that it reads."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import TypeVar

from distcl.errors import DamagedFileError, InputError, note_once
from distcl.hashing import digest
from distcl.store.checksums import MALFORMED, check_tensors, decode_json, encode_json, with_checksum
from distcl.store.formats import BACKED_UP, BACKUP, EDITABLE, JOURNAL, MANIFEST, RECORD, USAGE, Document
from distcl.store.place import Place

T = TypeVar("T")
_RERUN = "Rerun the command that made it, which rebuilds the file and keeps all else."
_REMEDIES = {
    MANIFEST: "If distcl wrote it, start the same command with another --out, and copy that folder's file here.",
    JOURNAL: "Delete that one file and rerun the search, which rebuilds it from the stored scores.",
    USAGE: "Delete that one file, and the hours spent count from 0.",
}


class Folder(Place):
    """Each file is recorded before it is first written, and only a recorded one is replaced or deleted.

    The record is an empty file for each, so workers on other machines add to it without a lock, also in a bucket.
    """

    @property
    def backup(self) -> "Folder":
        return self / BACKUP

    def entry(self, name: str, content: bytes | None = None) -> str:
        """The name of a file's entry in the record. For an editable file it covers `content`, or the stored content."""
        if name.partition("/")[0] not in EDITABLE:
            return digest(name)
        return digest(name, hashlib.sha256(self.read(name) or b"" if content is None else content).hexdigest())

    def record(self, name: str) -> None:
        self.touch(f"{RECORD}/{self.entry(name)}")

    def forget(self, name: str) -> None:
        self.remove(f"{RECORD}/{self.entry(name)}")

    def is_recorded(self, name: str) -> bool:
        return self.exists(f"{RECORD}/{self.entry(name)}")

    def foreign(self, name: str) -> InputError:
        edited = ", or it has been changed since" if name.partition("/")[0] in EDITABLE else ""
        return InputError(
            f"distcl needs the name {name} in {self}, and did not write what is there{edited}. "
            "Move that away, or choose another --out."
        )

    def refuse_if_foreign(self, name: str) -> str | None:
        """Raises if the file exists and distcl did not write it. Returns its entry, or None if it does not exist."""
        entry = self.entry(name) if self.exists(name) else None
        if entry and not self.exists(f"{RECORD}/{entry}"):
            raise self.foreign(name)
        return entry

    def write(self, name: str, content: bytes) -> None:
        before, after = self.refuse_if_foreign(name), self.entry(name, content)
        if before != after:
            self.touch(f"{RECORD}/{after}")
        self.put(name, content, tag=after)
        if before and before != after:
            self.remove(f"{RECORD}/{before}")

    def delete(self, name: str) -> None:
        """A file that distcl did not write stays."""
        if _is_backed_up(name):
            self.backup._delete(name)
        self._delete(name)

    def _delete(self, name: str) -> None:
        if self.exists(entry := f"{RECORD}/{self.entry(name)}"):
            self.remove(name)
            self.remove(entry)

    def delete_folder(self, subfolder: str) -> None:
        names = self.files_under(subfolder)
        for name in names:
            self.delete(name)
        parents = {str(each) for name in names for each in PurePosixPath(name).parents[:-1]}
        for parent in sorted(parents | ({subfolder} if self.remote else set()), reverse=True):
            self.remove_if_empty(parent)

    def damaged(self, name: str, fault: str = "damaged") -> DamagedFileError:
        return DamagedFileError(f"{name} in {self} is {fault}", _REMEDIES.get(name, _RERUN))

    @contextmanager
    def parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            raise self.damaged(name) from error

    def read_json(self, name: str) -> Document | None:
        return self.read_as(name, dict)

    def read_as(self, name: str, parse: Callable[[Document], T]) -> T | None:
        """What `parse` makes of a JSON file, or of its backup if the file is damaged or missing."""
        error = None
        try:
            if (found := self.read_without_backup(name, parse)) is not None:
                return found
        except DamagedFileError as damage:
            error = damage
        with suppress(DamagedFileError):
            if _is_backed_up(name) and (found := self.backup.read_without_backup(name, parse)) is not None:
                note_backup((error or self.damaged(name, "missing")).fault)
                return found
        if error:
            raise error
        return None

    def read_without_backup(self, name: str, parse: Callable[[Document], T]) -> T | None:
        if (content := self.read(name)) is None:
            return None
        with self.parsing(name):
            return parse(decode_json(name, content, f"{name} in {self}"))

    def write_json(self, name: str, document: Mapping[str, object]) -> None:
        self.write(name, content := encode_json(name, document))
        if _is_backed_up(name):
            self.backup.write(name, content)

    def read_tensors(self, name: str) -> bytes | None:
        """The content of a safetensors file, once it has passed its check."""
        if (content := self.read(name)) is not None:
            with self.parsing(name):
                check_tensors(name, content, f"{name} in {self}")
        return content

    def write_tensors(self, name: str, content: bytes) -> None:
        self.write(name, with_checksum(name, content))


def _is_backed_up(name: str) -> bool:
    return name.partition("/")[0] in BACKED_UP


def note_backup(fault: str) -> None:
    note_once(f"{fault}, so the copy in {BACKUP} is used. A rerun restores it.")
