"""Finds a user's method file and the local modules that it imports, without running any of them.

A module is local if it lies beside the method's file, or elsewhere on Python's path without being installed.
"""

import ast
import importlib.util
import os
import sys
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from distcl.errors import InputError
from distcl.plugins.method_code import SourceFiles

# Never part of a user's method, even in an editable checkout.
_LIBRARIES = frozenset({"__main__", "distcl", "numpy", "ray", "timm", "torch", "torchvision", *sys.stdlib_module_names})
_UNNAMED = "__method__"
"""The module name of a method file that cannot be imported under its own."""


class _Module(NamedTuple):
    file: Path | None
    """None for a package that has no __init__.py."""
    folders: list[Path]
    """Where its submodules are. Empty unless it is a package."""


def scan_file(path: str) -> SourceFiles:
    file = Path(os.path.realpath(path))
    # Under its own name the file can be imported by its helpers, but it must not hide an installed package.
    importable = file.stem.isidentifier() and file.stem not in _LIBRARIES and file.stem != "__init__"
    taken = _on_python_path(file.stem) if importable else None
    name = file.stem if importable and not (taken and _is_installed(taken)) else _UNNAMED
    scan = _Scan(beside=None if _is_site_folder(file.parent) else file.parent)
    try:
        scan.add(name, _Module(file, []))
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"Cannot read the method file {path}: {error}") from error
    return scan.result(name)


def scan_module(name: str) -> SourceFiles | None:
    """None if the module has no source file of its own, as in a notebook."""
    top = name.partition(".")[0]
    scan = _Scan(beside=None, own_package=top)
    scan.follow(name)
    module = scan.modules.get(name)
    return scan.result(name) if module and module.file else None


def is_installed(name: str) -> bool:
    module = _on_python_path(name.partition(".")[0])
    return module is not None and _is_installed(module)


class _Scan:
    def __init__(self, beside: Path | None, own_package: str | None = None) -> None:
        """`own_package` is followed even if it is installed."""
        importlib.invalidate_caches()
        self.beside, self.own_package = beside, own_package
        self.modules: dict[str, _Module | None] = {}
        self.paths: dict[str, str] = {}
        self.sources: dict[str, str] = {}

    def result(self, entry: str) -> SourceFiles:
        return SourceFiles(self._file_name(entry), self.paths, self.sources)

    def add(self, name: str, module: _Module) -> None:
        self.modules[name] = module
        if module.file is None:
            return
        with tokenize.open(module.file) as stream:
            source = stream.read()
        file_name = self._file_name(name)
        self.sources[file_name], self.paths[file_name] = source, os.path.realpath(module.file)
        for imported in _imported_names(source, package=name if module.folders else name.rpartition(".")[0]):
            self.follow(imported)

    def follow(self, name: str) -> None:
        parent, _, last = name.rpartition(".")
        if parent:
            self.follow(parent)
        if name in self.modules:
            return
        self.modules[name] = None
        package = self.modules.get(parent)
        module = (package and _in_folders(last, package.folders)) if parent else self._top_level(name)
        if module:
            try:
                self.add(name, module)
            except (OSError, SyntaxError, UnicodeError) as error:
                raise InputError(f"Cannot read {module.file}, which the method imports: {error}") from error

    def _top_level(self, name: str) -> _Module | None:
        if name in _LIBRARIES or not name.isidentifier():
            return None
        neighbour = _in_folders(name, [self.beside] if self.beside else [])
        if neighbour and neighbour == self.modules.get(_UNNAMED):  # `import yaml` in yaml.py means the package
            neighbour = None
        if neighbour and neighbour.file:
            return neighbour
        # As in Python, a folder without __init__.py comes last.
        found = _on_python_path(name)
        if found is None:
            return neighbour
        return None if _is_installed(found) and name != self.own_package else found

    def _file_name(self, name: str) -> str:
        module = self.modules[name]
        return name.replace(".", "/") + ("/__init__.py" if module and module.folders else ".py")


def _imported_names(source: str, package: str) -> Iterator[str]:
    """Every module that an import statement may name, also inside a function."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # reported with its line when the file runs
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".") if package else []
            base = parents[: len(parents) + 1 - node.level] if node.level else []
            # `from a import b` may name the module a.b. Following that name follows `a` too.
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def _in_folders(name: str, folders: list[Path]) -> _Module | None:
    for folder in folders:
        if (folder / name / "__init__.py").is_file():
            return _Module(folder / name / "__init__.py", [folder / name])
        if (folder / f"{name}.py").is_file():
            return _Module(folder / f"{name}.py", [])
    portions = [folder / name for folder in folders if (folder / name).is_dir()]
    return _Module(None, portions) if portions else None


def _on_python_path(name: str) -> _Module | None:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            folders = [Path(folder) for folder in spec.submodule_search_locations or []]
            is_source = spec.origin is not None and spec.origin.endswith(".py") and os.path.isfile(spec.origin)
            if is_source or (folders and spec.origin is None):
                return _Module(Path(spec.origin) if spec.origin else None, folders)
    return None


def _is_installed(module: _Module) -> bool:
    places = module.folders or filter(None, [module.file])
    return any(_is_site_folder(place.parent) for place in places)


def _is_site_folder(folder: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(folder.parts)) or any(folder.glob("*.dist-info"))
