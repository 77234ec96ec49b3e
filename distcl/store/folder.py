"""A folder of results, on a local disk or in an object store. A file is written whole or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from distcl.errors import InputError, StorageError
from distcl.files import PARTIAL, replace_file
from distcl.store.formats import FORMAT, Document, check_format

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem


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

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot use {self / name}: {error.strerror or error}") from error

    def read(self, name: str) -> bytes | None:
        with self._explaining(name), suppress(FileNotFoundError, NotADirectoryError):
            if not self.remote:
                return (self.path / name).read_bytes()
            filesystem, root = self._bucket
            with filesystem.open_input_stream(f"{root}/{name}", compression=None) as stream:
                return stream.readall()
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._explaining(name):
            if not self.remote:
                return replace_file(self.path / name, content)
            filesystem, root = self._bucket_to_change()
            with filesystem.open_output_stream(f"{root}/{name}", compression=None) as stream:
                stream.write(content)  # an upload appears whole or not at all

    def write_from(self, name: str, offset: int, content: bytes) -> None:
        """Replaces the end of a local file. Unlike the other writes, a kill or a full disk can cut it short."""
        with self._explaining(name), (self.path / name).open("r+b") as stream:
            stream.truncate(offset)
            stream.seek(offset)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())

    def delete(self, name: str) -> None:
        with self._explaining(name), suppress(FileNotFoundError):
            if not self.remote:
                return (self.path / name).unlink()
            filesystem, root = self._bucket_to_change()
            filesystem.delete_file(f"{root}/{name}")

    def delete_folder(self, name: str = "") -> None:
        with self._explaining(name), suppress(FileNotFoundError):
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
        with self._explaining(subfolder), suppress(FileNotFoundError, NotADirectoryError):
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

    def read_json(self, name: str) -> Document | None:
        content = self.read(name)
        if content is None:
            return None
        try:
            document = json.loads(content)
            version = document.pop("format")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{name} in {self} is damaged, or distcl did not write it.") from error
        check_format(version, f"{name} in {self}")
        return document

    def write_json(self, name: str, document: Mapping[str, object]) -> None:
        self.write(name, json.dumps({"format": FORMAT, **document}, allow_nan=False).encode())
