"""What a caller asks for, before any of it is checked."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distcl.cluster.compute import Compute, this_machine
from distcl.config.settings import Preset
from distcl.config.yaml_file import Entry, Layer
from distcl.errors import InputError
from distcl.hashing import digest
from distcl.methods.registry import short_name
from distcl.methods.resolved_config import ResolvedConfig, resolve
from distcl.shipped import RESULTS_ROOT
from distcl.store.config_file import read_config
from distcl.store.folder import Folder
from distcl.store.manifest import Kind, identity
from distcl.training.experiment import Experiment, Experiments

Location = str | os.PathLike[str]
DEFAULT_ROOT = "distcl-out"


@dataclass(frozen=True)
class Request:
    dataset: Location | None = None
    method: str | None = None
    preset: str | None = None
    config: Location | None = None
    assignments: Layer = field(default_factory=dict)
    data: Location | None = None
    seed: int | None = None
    out: Location | None = None
    compute: Compute = field(default_factory=Compute)

    def overrides(self) -> Layer:
        options = {
            "dataset": Entry(self.dataset and os.fspath(self.dataset), "DATASET"),
            "method.name": Entry(self.method, "--method"),
            "preset": Entry(self.preset, "--preset"),
            "data": Entry(self.data and os.fspath(self.data), "--data"),
            "seed": Entry(self.seed, "--seed"),
        }
        given = {key: entry for key, entry in options.items() if entry.value is not None}
        for key in given.keys() & self.assignments.keys():
            raise InputError(f"{key} is given twice: by {given[key].source} and by {self.assignments[key].source}.")
        return given | self.assignments

    def config_layer(self) -> Layer:
        return read_config(Path(self.config).expanduser()) if self.config else {}

    def default_preset(self) -> Preset:
        has_gpu = self.compute.gpus_per_worker != 0 and this_machine()[0]["GPU"]
        return "paper" if self.compute.address or has_gpu else "small"

    def resolve(self) -> ResolvedConfig:
        return resolve(self.config_layer(), self.overrides(), self.default_preset())

    def config_for(self, experiments: Experiments) -> ResolvedConfig:
        """With a preset's memory raised to one exemplar a class, if the data has more classes than that."""
        config = self.resolve()
        if "memory.size" in self.config_layer() | self.overrides():
            return config
        size = max(config.settings.memory.size, experiments.class_count(config.settings))
        return config.changed({"memory.size": Entry(size, "the data")})

    def preset_note(self) -> str | None:
        if "preset" in self.config_layer() | self.overrides() or self.default_preset() == "paper":
            return None
        return "No GPU found, so this uses the small preset. --preset paper gives the published protocol."

    def folder(self, manifest: dict[str, Any]) -> Folder:
        """By default it is named after the work, so that the same command resumes."""
        if self.out is not None:
            return Folder(os.fspath(self.out))
        settings = manifest["settings"]
        parts = [
            manifest["kind"],
            Path(settings["dataset"]).name,
            settings["preset"],
            digest(identity(manifest))[:8],
        ]
        if manifest["kind"] != "comparison":
            parts.insert(2, short_name(settings["method.name"]))
        return Folder(os.environ.get(RESULTS_ROOT) or DEFAULT_ROOT) / re.sub(r"[?#%]", "_", "-".join(parts))


def manifest_of(kind: Kind, experiment: Experiment, fixed: Mapping[str, Any]) -> dict[str, Any]:
    config, stream = experiment.config, experiment.stream
    contents = {"training data": stream.train.digest}
    contents |= {"test data": stream.scored.digest} if stream.scored is not stream.train else {}
    contents |= {"method code": digest(config.source)} if config.source else {}
    return {"kind": kind, "settings": config.values, "counts": experiment.counts, "fixed": {**contents, **fixed}}
