"""A finished run, opened to be used."""

import os
from dataclasses import dataclass

from distcl.config.settings import MethodSettings
from distcl.errors import InputError
from distcl.hashing import digest
from distcl.methods.base import Method
from distcl.methods.registry import method_source
from distcl.methods.resolved_config import ResolvedConfig
from distcl.store.folder import Folder
from distcl.store.manifest import read_manifest
from distcl.store.result import RunResult, read_result
from distcl.store.state import State
from distcl.store.state_store import StateStore


@dataclass(frozen=True)
class FinishedRun:
    folder: Folder
    config: ResolvedConfig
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
        return cls(folder, ResolvedConfig(manifest["settings"], source), result, State.from_bytes(content, str(folder)))

    def method(self) -> Method[MethodSettings]:
        return self.state.restore(self.config).eval()
