"""The code of a user's method, which is its own file and the local modules that it imports, and the hash of that."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import ModuleType

from distcl.hashing import digest

_LOADS_CODE = re.compile(r"\b(import_module|__import__|spec_from_file_location|runpy)\b|(?<![\w.])exec\(")


@dataclass(frozen=True)
class SourceFiles:
    """Files are named as they are imported, such as `losses.py` or `lab/__init__.py`."""

    entry: str
    """The file that has the method's class."""
    paths: dict[str, str]
    """Where each file was read from."""
    sources: dict[str, str] = field(default_factory=dict)
    """Each file's text. A manifest does not hold these, since they are stored beside it."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the code. It leaves out the entry's name, so that the file can be renamed."""
        imported = {name: fingerprint(source) for name, source in self.sources.items() if name != self.entry}
        return digest(fingerprint(self.sources[self.entry]), imported)

    @cached_property
    def exact_digest(self) -> str:
        return digest(self.entry, self.paths, self.sources)

    @property
    def loads_other_code(self) -> bool:
        """Whether it may load code in a way that reading its import statements does not reveal."""
        return any(_LOADS_CODE.search(source) for source in self.sources.values())


@dataclass(frozen=True)
class MethodCode:
    files: SourceFiles
    class_name: str
    fingerprint: str
    """A hash of the files at the time that they were read."""
    key: str | None
    """What stands for the code in state keys. It is a hash of the two fields above, or the folder's own key."""

    def load(self, import_files: Callable[[SourceFiles], ModuleType]) -> type:
        return getattr(import_files(self.files), self.class_name)


@lru_cache(maxsize=1024)
def fingerprint(source: str) -> str:
    try:
        return digest(_structure(ast.parse(source)))
    except (SyntaxError, ValueError):  # a broken file that is never imported must not stop the method
        return digest(source)


def _structure(node: object) -> object:
    """The syntax tree as lists. Unlike `ast.dump`, it leaves out empty fields, which Python versions keep adding."""
    if isinstance(node, list):
        return [_structure(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.JoinedStr):  # some versions pad an f-string with empty pieces
        return ["f", _structure([part for part in node.values if getattr(part, "value", None) != ""])]
    if isinstance(node, ast.AST):
        fields = {name: _structure(value) for name, value in ast.iter_fields(node) if value is not None}
        return [type(node).__name__, {name: value for name, value in fields.items() if value != []}]
    return repr(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
