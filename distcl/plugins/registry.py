"""Finds a method by name: a built-in one, or a user's own in a file or module."""

import importlib
import inspect
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import psutil

from distcl.config.shipped import SHIPPED_METHODS
from distcl.errors import InputError, suggestion
from distcl.hashing import digest
from distcl.methods import sampling
from distcl.methods.base import AnyMethod, Method
from distcl.plugins.import_scan import is_installed, scan_file, scan_module
from distcl.plugins.method_code import MethodCode, SourceFiles, fingerprint
from distcl.plugins.private_import import import_privately

BUILT_IN = (
    *("lvt", "dkt", "er", "derpp", "icarl", "finetune", "joint"),
    *("er-ace", "wa", "gem", "agem", "fdr", "gss", "hal", "ert", "rm", "dytox", "dynamic-er", "ridge"),
)
MethodClass = type[AnyMethod]

_MODULES: dict[tuple[str, str], ModuleType] = {}


def split_name(name: str) -> tuple[str, str]:
    """The file or module, and the class if the name gives one."""
    place, _, class_name = name.rpartition(":")
    return (place, class_name) if place and class_name.isidentifier() else (name, "")


def absolute_name(name: str) -> str:
    """A name that means the same from any working directory."""
    place, class_name = split_name(name)
    if not place.endswith(".py"):
        return name
    return os.path.abspath(os.path.expanduser(place)) + (f":{class_name}" if class_name else "")


def short_name(name: str) -> str:
    place, class_name = split_name(name)
    return class_name.lower() or Path(place).stem


def shipped_file_name(name: str) -> str:
    return f"{digest(name)}.json"


def read_files(name: str) -> SourceFiles | None:
    """The files of a user's method as they are now. It runs none of them."""
    place, class_name = split_name(name)
    # A submitted job keeps the submitter's path as the name, so that its exports work on the submitter's machine.
    if SHIPPED_METHODS in os.environ and (path := Path(os.environ[SHIPPED_METHODS], shipped_file_name(name))).exists():
        return SourceFiles(**json.loads(path.read_bytes()))
    if place.endswith(".py"):
        return scan_file(place)
    return scan_module(place) if class_name else None


def method_code(name: str) -> MethodCode | None:
    """Reads and runs a user's method. None for a built-in one, and for a class that has no source file."""
    files = read_files(name)
    if files is None:
        return None
    search_path = list(sys.path)
    module = _import(name, files)
    if sys.path != search_path:  # the method added a folder, where more of its imports can now be found
        files = read_files(name) or files
        module = _import(name, files)
    class_name = _class_name(name, module)
    return MethodCode(files, class_name, files.fingerprint, digest(files.fingerprint, class_name))


def load_method(name: str, code: MethodCode | None) -> MethodClass:
    if name in BUILT_IN:
        module = importlib.import_module(f"distcl.methods.{name.replace('-', '_')}")
        return getattr(module, name.title().replace("-", ""))
    if code:
        return code.load(lambda files: _import(name, files))
    place, class_name = split_name(name)
    if not class_name:
        raise InputError(f"Unknown method {name}. {suggestion(name, BUILT_IN)}")
    with _explaining(place, []):
        module = importlib.import_module(place)
    return getattr(module, _class_name(name, module))


def built_in_bases(method: MethodClass) -> list[MethodClass]:
    """distcl's own classes among a method's, nearest first. For a built-in method that is the method itself."""
    return [base for base in method.__mro__ if issubclass(base, Method) and base.__module__.startswith("distcl.")]


def built_in_fingerprint(method: MethodClass) -> str:
    """A hash of distcl's code for a method and its network. It reveals an edit that did not raise the revision."""
    names = [*(each.__module__ for each in [*built_in_bases(method), method.Network]), sampling.__name__]
    modules = [sys.modules[name] for name in names if name.startswith("distcl.")]
    return digest([fingerprint(Path(inspect.getfile(module)).read_text("utf-8")) for module in modules])


def _import(name: str, files: SourceFiles) -> ModuleType:
    place, key = split_name(name)[0], (name, files.exact_digest)
    if key not in _MODULES:
        with _explaining(place, list(files.paths.values())):
            _MODULES[key] = importlib.import_module(place) if _shares_module(place, files) else import_privately(files)
    return _MODULES[key]


def _shares_module(place: str, files: SourceFiles) -> bool:
    """Whether to use Python's ordinary import, as an installed package or a caller who has imported it expects.

    That is safe only if it gives the code in `files`, and so not if a file may have changed since its import.
    """
    imported = place in sys.modules
    if place.endswith(".py") or not (imported or is_installed(place)):
        return False
    current = scan_module(place)
    if current is None or current.sources != files.sources:
        return False
    return not imported or max(map(os.path.getmtime, current.paths.values())) < psutil.Process().create_time()


@contextmanager
def _explaining(place: str, paths: list[str]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else place
        raise InputError(f"Cannot load the method in {where}: {type(error).__name__}: {error}") from error


def _class_name(name: str, module: ModuleType) -> str:
    place, class_name = split_name(name)
    found = [
        key
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Method)
        if (key == class_name if class_name else value.__module__ == module.__name__)
    ]
    if len(found) != 1:
        wanted = f"named {class_name}" if class_name else f"(or name one, as {place}:CLASS)"
        raise InputError(f"{place} must define one subclass of distcl.Method {wanted}. It has {len(found)}.")
    return found[0]
