"""Finds a method by name: a built-in one, or a user's own in a file or module."""

import importlib
import linecache
import os
import sys
import traceback
import types
from functools import cache
from pathlib import Path

from distcl.config.settings import MethodSettings
from distcl.errors import InputError, suggestion
from distcl.hashing import digest
from distcl.methods.base import Method
from distcl.shipped import SHIPPED_METHODS

BUILT_IN = ("lvt", "dkt", "er", "derpp", "icarl", "finetune", "joint")
MethodClass = type[Method[MethodSettings]]


def _parts(name: str) -> tuple[str, str]:
    """The file or module, and the class if the name gives one."""
    place, _, class_name = name.rpartition(":")
    return (place, class_name) if place and class_name.isidentifier() else (name, "")


def absolute_name(name: str) -> str:
    """A name that means the same from any working directory."""
    place, class_name = _parts(name)
    if not place.endswith(".py"):
        return name
    return os.path.abspath(os.path.expanduser(place)) + (f":{class_name}" if class_name else "")


def short_name(name: str) -> str:
    place, class_name = _parts(name)
    return class_name.lower() or Path(place).stem


def shipped_file_name(name: str) -> str:
    return f"{digest(name)}.py"


def method_source(name: str) -> str | None:
    """The code of a method in a file. It travels to the workers, and its states are named by it."""
    place, _ = _parts(name)
    if not place.endswith(".py"):
        return None
    # A submitted job keeps the submitter's path as the name, so that its exports work back there.
    if SHIPPED_METHODS in os.environ:
        place = os.path.join(os.environ[SHIPPED_METHODS], shipped_file_name(name))
    try:
        return Path(place).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the method file {place}: {error}") from error


@cache
def load_method(name: str, source: str | None) -> MethodClass:
    if name in BUILT_IN:
        return getattr(importlib.import_module(f"distcl.methods.{name}"), name.capitalize())
    place, class_name = _parts(name)
    if source is None and not class_name:
        raise InputError(f"Unknown method {name}. {suggestion(name, BUILT_IN)}")
    try:
        module = importlib.import_module(place) if source is None else _run_file(place, source)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == place]
        where = f"{place}, line {lines[-1]}" if lines else place
        raise InputError(f"Cannot load the method in {where}: {type(error).__name__}: {error}") from error
    found = [
        value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Method)
        if (key == class_name if class_name else value.__module__ == module.__name__)
    ]
    if len(found) != 1:
        wanted = f"named {class_name}" if class_name else f"(or name one, as {place}:CLASS)"
        raise InputError(f"{place} must define one subclass of distcl.Method {wanted}. It has {len(found)}.")
    return found[0]


def _run_file(path: str, source: str) -> types.ModuleType:
    module = types.ModuleType(f"distcl_method_{digest(path, source)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    # Workers may lack the file, and pydantic reads the settings' docstrings from the source.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), vars(module))
    return module
