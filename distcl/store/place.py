"""The files at a place on a local disk or in an object store. A file is written whole or not at all."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from distcl.errors import InputError, naming_path
from distcl.files import PARTIAL, replace_file

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem


class Place:
    """It changes any file, whoever wrote it. Write through `Folder`, which protects the user's files."""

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
        return type(self), (self.location, self.fence)

    def __truediv__(self, name: str) -> Self:
        if not self.remote:
            return type(self)(self.path / name)
        base, mark, query = self.location.partition("?")
        inner = type(self)(f"{base.rstrip('/')}/{name}{mark}{query}", self.fence)
        if opened := vars(self).get("_bucket"):  # opening it again may take a request
            inner._bucket = opened[0], f"{opened[1]}/{name}".rstrip("/")
        return inner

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

    def exists(self, name: str) -> bool:
        if not self.remote:
            return os.path.lexists(self.path / name)
        with naming_path(self / name), suppress(FileNotFoundError):
            filesystem, root = self._bucket
            filesystem.open_input_file(f"{root}/{name}").close()  # one request, where asking for its type takes three
            return True
        return False

    def touch(self, name: str) -> None:
        if self.remote:
            return self.put(name, b"\n")  # some stores and copying tools pass over an empty object
        with naming_path(self / name):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.path / name, os.O_CREAT | os.O_RDONLY, 0o666))

    def put(self, name: str, content: bytes, tag: str = "") -> None:
        """`tag` goes into the name of a local file while it is partly written."""
        with naming_path(self / name):
            if not self.remote:
                return replace_file(self.path / name, content, tag)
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

    def remove(self, name: str) -> None:
        with naming_path(self / name), suppress(FileNotFoundError):
            if not self.remote:
                return (self.path / name).unlink()
            filesystem, root = self._bucket_to_change()
            filesystem.delete_file(f"{root}/{name}")

    def remove_if_empty(self, subfolder: str = "") -> None:
        if not self.remote:
            with suppress(OSError):  # also for a link, as to a larger disk
                (self.path / subfolder).rmdir()
        elif not self.names(subfolder):  # pyarrow leaves an object that stands for the folder
            with naming_path(self / subfolder), suppress(FileNotFoundError, NotADirectoryError):
                from pyarrow.fs import FileType

                filesystem, root = self._bucket_to_change()
                if filesystem.get_file_info(path := f"{root}/{subfolder}".rstrip("/")).type == FileType.Directory:
                    filesystem.delete_dir(path)

    def names(self, subfolder: str = "") -> list[str]:
        with naming_path(self / subfolder), suppress(FileNotFoundError, NotADirectoryError):
            if not self.remote:
                return sorted(name for name in os.listdir(self.path / subfolder) if not name.endswith(PARTIAL))
            return sorted(each.base_name for each in self._objects(subfolder) if not each.base_name.endswith(PARTIAL))
        return []

    def files_under(self, subfolder: str) -> list[str]:
        """The subfolder's files at any depth, partly written ones too. Their names begin with the subfolder's."""
        with naming_path(self / subfolder), suppress(FileNotFoundError, NotADirectoryError):
            if not self.remote:
                found = (Path(parent, name) for parent, _, names in os.walk(self.path / subfolder) for name in names)
                return [path.relative_to(self.path).as_posix() for path in found]
            root = f"{self._bucket[1]}/"
            return [each.path.removeprefix(root) for each in self._objects(subfolder, recursive=True) if each.is_file]
        return []

    def _objects(self, subfolder: str, recursive: bool = False) -> list["FileInfo"]:
        from pyarrow.fs import FileSelector

        filesystem, root = self._bucket
        return filesystem.get_file_info(FileSelector(f"{root}/{subfolder}".rstrip("/"), True, recursive))
