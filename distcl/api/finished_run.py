"""A finished run, opened to be used."""

import os
from dataclasses import dataclass
from typing import Any

from distcl.errors import InputError
from distcl.hashing import digest
from distcl.methods.base import Method
from distcl.methods.recipe import Recipe
from distcl.methods.registry import method_source
from distcl.storage import Folder
from distcl.training.output import read_manifest
from distcl.training.result import RunResult, read_result
from distcl.training.state import State
from distcl.training.state_store import StateStore


@dataclass(frozen=True)
class FinishedRun:
    folder: Folder
    recipe: Recipe
    result: RunResult
    state: State

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "FinishedRun":
        folder = Folder(os.fspath(location))
        manifest, result = read_manifest(folder, "run"), read_result(folder)
        name = manifest["settings"]["method.name"]
        source = method_source(name)
        if source is not None and digest(source) != manifest["fixed"]["method code"]:
            raise InputError(f"{name} has changed since it trained {folder}. Restore that version to use the run.")
        content = StateStore(folder).read(result.state)
        if content is None:
            raise InputError(f"{folder} lacks its weights, {StateStore.file_name(result.state)}.")
        return cls(folder, Recipe(manifest["settings"], source), result, State.from_bytes(content, str(folder)))

    def method(self) -> Method[Any]:
        return self.state.restore(self.recipe).eval()
