"""Gives a class that is passed as `method=` the name by which settings, folders and workers know it."""

import ast
import inspect
import sys
import traceback
from pathlib import Path
from types import CodeType, FunctionType

from pydantic import BaseModel

from distcl.errors import InputError
from distcl.hashing import digest
from distcl.methods.base import Method
from distcl.plugins.registry import BUILT_IN, MethodClass, built_in_bases, load_method, read_files

HASH_LENGTH = 8


def name_of(method: str | MethodClass | None) -> str | None:
    if method is None or isinstance(method, str):
        return method
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"method must be a name or a subclass of distcl.Method, not {method!r}.")
    if method in built_in_bases(method):
        return next((name for name in BUILT_IN if load_method(name, None) is method), "distcl:Method")
    is_top_level = getattr(sys.modules.get(method.__module__), method.__qualname__, None) is method
    if is_top_level:
        place = _guarded_script() if method.__module__ == "__main__" else method.__module__
        if place and read_files(name := f"{place}:{method.__name__}"):
            return name
    # No file can be read for it, so its name stands for its code: an edited class is another method.
    return register(f"__main__:{method.__name__}_{digest(_contents(method, set()))[:HASH_LENGTH]}", method)


def register(name: str, method: MethodClass) -> str:
    setattr(sys.modules["__main__"], name.removeprefix("__main__:"), method)
    return name


def _guarded_script() -> str | None:
    """The running script, if this call comes from under its `if __name__` line, so that importing it trains nothing."""
    path = getattr(sys.modules["__main__"], "__file__", "")
    line = next((frame.lineno or 0 for frame in traceback.extract_stack() if frame.filename == path), None)
    if line is None or not path.endswith(".py"):
        return None
    guards = (each for each in ast.parse(Path(path).read_bytes()).body if isinstance(each, ast.If))
    here = (each for each in guards if each.lineno <= line <= (each.end_lineno or 0))
    return path if any("__name__" in ast.unparse(each.test) for each in here) else None


def _contents(value: object, seen: set[int]) -> object:
    """The bytecode of the user's classes and functions, with the plain values that they refer to."""
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if isinstance(value, list | tuple | dict | frozenset):
        items = sorted(value, key=repr) if isinstance(value, frozenset) else value
        return [_contents(each, seen) for each in (items.items() if isinstance(items, dict) else items)]
    if isinstance(value, CodeType):
        return _contents((value.co_code, value.co_names, value.co_consts), seen)
    value = getattr(value, "__func__", value)
    if not isinstance(value, type | FunctionType):
        return type(value).__name__
    if id(value) in seen or not (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
        return f"{value.__module__}.{value.__qualname__}"
    seen.add(id(value))
    if isinstance(value, FunctionType):
        outside = inspect.getclosurevars(value)
        return _contents((value.__code__, value.__defaults__, outside.nonlocals, outside.globals), seen)
    members = {name: each for name, each in vars(value).items() if name == "__init__" or not name.startswith("__")}
    if issubclass(value, BaseModel):
        members = {name: each for name, each in members.items() if isinstance(each, FunctionType | property)}
        members["fields"] = repr(value.model_fields)
    return _contents((value.__bases__, members), seen)
