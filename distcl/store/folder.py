"""A folder of results, on a local disk or in an object store. A file is written whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from distcl.errors import DamagedFileError, InputError, naming_path, note_once
from distcl.files import PARTIAL, replace_file
from distcl.store.checksums import MALFORMED, check_tensors, decode_json, encode_json, with_checksum
from distcl.store.file_names import BACKED_UP, BACKUP, JOURNAL, MANIFEST, USAGE
from distcl.store.formats import Document

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

T = TypeVar("T")
_RERUN = "Rerun the command that made it, which rebuilds the file and keeps all else."
_REMEDIES = {
    MANIFEST: "If distcl wrote it, start the same command with another --out, and copy that folder's file here.",
    JOURNAL: "Delete that one file and rerun the search, which rebuilds it from the stored scores.",
    USAGE: "Delete that one file, and the hours spent count from 0.",
}


class Folder:
    def __init__(self, location: str | Path, fence: Callable[[], None] | None = None) -> None:
        """`fence` is called before each change to a bucket, and raises if the writer's lease has ended."""
        location, self.fence = str(location), fence
        self.remote = "://" in location and not location.startswith("file://")
        if self.remote and urlsplit(location).scheme not in ("s3", "gs"):
            raise InputError(f"{location}: results go to a folder, an s3:// URI or a gs:// URI.")
        # Absolute, because Ray's workers have working directories of their own.
        local = Path(location.removeprefix("file://")).expanduser()
        self.location = location if self.remote else os.path.abspath(local)

    def __str__(self) -> str:
        if not self.remote and self.path.is_relative_to(Path.cwd()):
            return str(self.path.relative_to(Path.cwd()))
        return self.location

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Folder, (self.location, self.fence)

    def __truediv__(self, name: str) -> "Folder":
        if not self.remote:
            return Folder(self.path / name)
        base, mark, query = self.location.partition("?")
        return Folder(f"{base.rstrip('/')}/{name}{mark}{query}", self.fence)

    @property
    def path(self) -> Path:
        assert not self.remote
        return Path(self.location)

    @cached_property
    def _bucket(self) -> tuple["FileSystem", str]:
        from pyarrow.fs import FileSystem

        try:
            filesystem, root = FileSystem.from_uri(self.location)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot open {self}: {error}") from error
        return filesystem, root.rstrip("/")

    def _bucket_to_change(self) -> tuple["FileSystem", str]:
        bucket = self._bucket  # first, since opening it may take a while
        if self.fence:
            self.fence()
        return bucket

    def read(self, name: str) -> bytes | None:
        with naming_path(self / name), suppress(FileNotFoundError, NotADirectoryError):
            if not self.remote:
                return (self.path / name).read_bytes()
            filesystem, root = self._bucket
            with filesystem.open_input_stream(f"{root}/{name}", compression=None) as stream:
                return stream.readall()
        return None

    def write(self, name: str, content: bytes) -> None:
        with naming_path(self / name):
            if not self.remote:
                return replace_file(self.path / name, content)
            filesystem, root = self._bucket_to_change()
            with filesystem.open_output_stream(f"{root}/{name}", compression=None) as stream:
                stream.write(content)  # an upload appears whole or not at all

    def write_from(self, name: str, offset: int, content: bytes) -> None:
        """Replaces the end of a local file. Unlike the other writes, a kill or a full disk can cut it short."""
        with naming_path(self / name), (self.path / name).open("r+b") as stream:
            stream.truncate(offset)
            stream.seek(offset)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())

    def delete(self, name: str) -> None:
        if _is_backed_up(name):
            self.delete(f"{BACKUP}/{name}")
        with naming_path(self / name), suppress(FileNotFoundError):
            if not self.remote:
                return (self.path / name).unlink()
            filesystem, root = self._bucket_to_change()
            filesystem.delete_file(f"{root}/{name}")

    def delete_folder(self, name: str = "") -> None:
        with naming_path(self / name), suppress(FileNotFoundError):
            if self.remote:
                from pyarrow.fs import FileType

                filesystem, root = self._bucket_to_change()
                path = f"{root}/{name}".rstrip("/")
                if filesystem.get_file_info(path).type == FileType.Directory:
                    filesystem.delete_dir(path)
            elif (self.path / name).is_symlink():  # as to a larger disk. Its target is left alone
                (self.path / name).unlink()
            else:
                shutil.rmtree(self.path / name)

    def names(self, subfolder: str = "") -> list[str]:
        with naming_path(self / subfolder), suppress(FileNotFoundError, NotADirectoryError):
            if not self.remote:
                return sorted(name for name in os.listdir(self.path / subfolder) if not name.endswith(PARTIAL))
            from pyarrow.fs import FileSelector

            filesystem, root = self._bucket
            entries = filesystem.get_file_info(FileSelector(f"{root}/{subfolder}".rstrip("/"), allow_not_found=True))
            return sorted(entry.base_name for entry in entries if not entry.base_name.endswith(PARTIAL))
        return []

    def discard_partial_files(self) -> None:
        """Remove what killed writers left. Only the holder of the folder's lock may call this."""
        if not self.remote:
            for path in self.path.rglob(f"*{PARTIAL}"):
                path.unlink(missing_ok=True)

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
            if _is_backed_up(name) and (found := (self / BACKUP).read_without_backup(name, parse)) is not None:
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
            self.write(f"{BACKUP}/{name}", content)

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
