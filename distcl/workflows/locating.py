"""Finds the folder of a request, and the stored work that the request resumes there."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from distcl.config.keys import Values
from distcl.config.shipped import RESULTS_ROOT
from distcl.errors import InputError, StorageError
from distcl.experiment.experiment import Experiment
from distcl.hashing import digest
from distcl.plugins.registry import built_in_fingerprint, short_name
from distcl.store.claim import trained_manifest
from distcl.store.folder import Folder
from distcl.store.formats import keys_set_by
from distcl.store.manifest import Kind, Manifest
from distcl.workflows.request import Request

DEFAULT_ROOT = "distcl-out"
HASH_LENGTH = 8


def manifest_of(kind: Kind, experiment: Experiment, command: list[str], request: Request, fixed: Values) -> Manifest:
    config, stream = experiment.config, experiment.stream
    contents: Values = {"training data": stream.train.digest}
    contents |= {"test data": stream.scored.digest} if stream.scored is not stream.train else {}
    contents |= {"method code": digest(config.code_key)} if config.code_key else {}
    contents |= {"method revision": config.revision} if config.revision > 1 else {}
    given = request.given()
    return Manifest(
        kind,
        config.values,
        experiment.counts,
        contents | fixed,
        command,
        overrides=[key for key in keys_set_by(command) if key in given],
        added=config.old_values,
        built_in_code=built_in_fingerprint(config.method),
        code=config.code,
        grey_bits=stream.train.grey_bits,
    )


def default_root() -> Folder:
    return Folder(os.environ.get(RESULTS_ROOT) or DEFAULT_ROOT)


def default_name(manifest: Manifest) -> str:
    """It ends in a hash of the folder's identity, so that the same command finds the same folder."""
    method = [] if manifest.kind == "comparison" else [short_name(manifest.method_name)]
    dataset, preset = Path(str(manifest.settings["dataset"])).name, str(manifest.settings["preset"])
    parts = [manifest.kind, dataset, *method, preset, digest(manifest.identity())[:HASH_LENGTH]]
    return re.sub(r"[?#%]", "_", "-".join(parts))


def locate(request: Request, kind: Kind, name_of: Callable[[Request], str]) -> tuple[Folder, Request]:
    """The folder, and the request with that folder's manifest. `name_of` gives a request's default name."""

    def at(folder: Folder) -> tuple[Folder, Request]:
        stored = None if request.overwrite else trained_manifest(folder)
        return folder, replace(request, out=folder.location, stored=stored if stored and stored.kind == kind else None)

    if request.out is not None:
        return at(Folder(os.fspath(request.out)))
    root, name = default_root(), name_of(request)
    folder, located = at(root / name)
    if located.stored or request.overwrite:
        return folder, located
    # If the preset has changed, the folder that this command made earlier has another hash in its name.
    given = request.given()
    for other in _similar_names(root, name):
        with suppress(InputError):
            earlier, resumed = at(root / other)
            if resumed.stored and given.keys() >= set(resumed.stored.overrides) and name_of(resumed) == other:
                return earlier, resumed
    return folder, located


def _similar_names(root: Folder, name: str) -> list[str]:
    with suppress(StorageError):  # a bucket may allow listing only inside the folder itself
        return [other for other in root.names() if other != name and other[:-HASH_LENGTH] == name[:-HASH_LENGTH]]
    return []
