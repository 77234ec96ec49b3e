"""A user's method, as earlier formats knew it.

Format 1 kept no copy of one. It stored a hash of a FILE.py, and only the name of a MODULE:CLASS.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from distcl.hashing import digest
from distcl.methods import task
from distcl.plugins.method_code import MethodCode, SourceFiles
from distcl.plugins.registry import short_name, split_name
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest


class StoredCode(MethodCode):
    """The code that trained a folder. Edited, it would be another method, so it gets what it could once rely on."""

    @classmethod
    def of(cls, code: MethodCode, **changes: Any) -> "StoredCode":
        return replace(cls(code.files, code.class_name, code.fingerprint, code.key), **changes)

    def load(self, import_files: Callable[[SourceFiles], ModuleType]) -> type:
        if any("Draw" in source for source in self.files.sources.values()):
            vars(task).setdefault("Draw", task.BatchIndices)
        method: Any = super().load(import_files)

        def consolidate(self: Any, task: task.Task) -> None:
            method.consolidate(self, task)
            if self.keeps_memory:  # until format 5, the trainer did this for a method that had not
                task.choose_exemplars()

        # State keys hold the class's name, and its module tells it from distcl's own.
        return type(method.__name__, (method,), {"consolidate": consolidate, "__module__": method.__module__})


def has_changed(files: SourceFiles, manifest: Manifest) -> bool:
    """As far as a folder without a copy can tell."""
    return manifest.fixed.get("method code") not in (None, digest(files.sources[files.entry]))


def with_key_of_old_folder(name: str, code: MethodCode, manifest: Manifest) -> MethodCode | None:
    """Its state keys hold the text of a FILE.py, and nothing of a MODULE:CLASS. None if other code trained it."""
    if "method code" not in manifest.fixed:
        return StoredCode.of(code, key=None) if name == manifest.method_name else None
    if has_changed(code.files, manifest) or split_name(manifest.method_name)[1] not in ("", code.class_name):
        return None
    return StoredCode.of(code, key=code.files.sources[code.files.entry])


def notes_on_old_folder(folder: Folder, manifest: Manifest, name: str, code: MethodCode | None) -> Iterator[str]:
    """What to tell a user who resumes the folder with the method `name`."""
    if code is None or manifest.code:
        return
    if code.key is None or len(code.files.sources) > 1:
        yield (
            f"{folder} is reused without a full check of {name}: the distcl that began it recorded no imported module. "
            "If it has changed, --overwrite trains it anew."
        )
    if any("requires_grad" in source for source in code.files.sources.values()):
        yield (
            f"The distcl that began {folder} unfroze every parameter at each phase, and this one keeps what "
            f"{short_name(name)} freezes. --overwrite trains it anew."
        )
