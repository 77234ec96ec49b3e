"""Matches a user's method to the code that trained a folder, and decides whether stored code may run."""

import os
import tokenize
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from distcl.errors import NOTES, InputError, listed
from distcl.plugins.method_code import MethodCode, SourceFiles
from distcl.plugins.registry import BUILT_IN, method_code, read_files, split_name
from distcl.store.folder import Folder
from distcl.store.formats import METHOD_COPY
from distcl.store.manifest import Manifest
from distcl.store.migrations.method_code import StoredCode, has_changed, with_key_of_old_folder


def with_stored_key(name: str, code: MethodCode, manifest: Manifest) -> MethodCode | None:
    """`code` with the key that the folder's states have. None if other code trained them."""
    if stored := manifest.code:
        same = (code.fingerprint, code.class_name) == (stored.fingerprint, stored.class_name)
        return StoredCode.of(code, key=stored.key) if same else None
    return with_key_of_old_folder(name, code, manifest)


def code_of_run(folder: Folder, manifest: Manifest, trust_code: bool) -> MethodCode | None:
    """The code with which to open a run: the user's own files if they match, or else the run's copy."""
    name, stored = manifest.method_name, manifest.code
    if name in BUILT_IN:
        return None
    if stored is None:
        return _code_of_run_without_copy(folder, manifest, trust_code)
    if files := _own_files(name, stored, folder):
        return StoredCode.of(stored, files=files)
    if not trust_code:
        raise InputError(
            f"The method that trained {folder}, {name}, has changed or is not here. The run has a copy in "
            f"{folder / METHOD_COPY}, but opening the run executes it. If you trust that code, add --trust-code "
            "(in Python, trust_code=True)."
        )
    if (copy := read_copy(folder, stored)) is None:
        names = listed(f"{METHOD_COPY}/{each}" for each in stored.files.paths)
        raise InputError(f"The copy in {folder} is no longer the code that trained the run. Restore {names}.")
    return StoredCode.of(stored, files=copy)


def read_copy(folder: Folder, stored: MethodCode) -> SourceFiles | None:
    """The run's copy of its method, unless that is no longer the code that trained it."""
    sources = {
        each: (folder.read(f"{METHOD_COPY}/{each}") or b"").decode(errors="replace") for each in stored.files.paths
    }
    copy = replace(stored.files, sources=sources)
    return copy if copy.fingerprint == stored.fingerprint else None


def _own_files(name: str, stored: MethodCode, folder: Folder) -> SourceFiles | None:
    """The same code outside the run: where it was when it trained, or where Python finds its module now."""
    candidates = []
    with suppress(OSError, SyntaxError, UnicodeError):
        sources = {each: _read(path) for each, path in stored.files.paths.items()}
        candidates.append(replace(stored.files, sources=sources))
    if not split_name(name)[0].endswith(".py"):
        with suppress(InputError):
            candidates += filter(None, [read_files(name)])
    matching = (files for files in candidates if files.fingerprint == stored.fingerprint)
    return next((files for files in matching if all(_is_outside(path, folder) for path in files.paths.values())), None)


def _code_of_run_without_copy(folder: Folder, manifest: Manifest, trust_code: bool) -> MethodCode | None:
    """The method as it is now. None if its class has no source file."""
    name = manifest.method_name
    files = read_files(name)
    if files is None:
        return None
    changed = has_changed(files, manifest)
    if not trust_code and (changed or not all(_is_outside(path, folder) for path in files.paths.values())):
        raise InputError(
            f"{name} {'has changed since it trained' if changed else 'lies inside'} {folder}, which keeps no copy. "
            "To execute it as it is now, add --trust-code (in Python, trust_code=True)."
        )
    if changed:
        NOTES.warning(f"{name} has changed since it trained {folder}. It is used as it is now.")
    code = method_code(name)
    return code and (with_stored_key(name, code, manifest) or code)


def _read(path: str) -> str:
    if not os.path.isfile(path):  # a pipe or a device would never end
        raise FileNotFoundError(path)
    with tokenize.open(path) as stream:
        return stream.read()


def _is_outside(path: str, folder: Folder) -> bool:
    """The paths come from the run's manifest, so a file inside a downloaded run must not pass for the user's own."""
    if os.path.realpath(path) != path:  # distcl stores real paths, and a link could lead anywhere
        return False
    return folder.remote or not Path(path).is_relative_to(folder.path.resolve())
