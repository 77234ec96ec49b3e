"""What a caller asks for, and how that becomes a value for every setting."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from distcl.cluster.compute import Compute, this_machine
from distcl.config.keys import NON_RESULT_KEYS
from distcl.config.presets import NAMED_DATASETS
from distcl.config.settings import Preset
from distcl.config.validation import options_from
from distcl.config.yaml_file import Entry, Layer
from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import ResolvedConfig, as_layer, merge_layers, resolve
from distcl.models.size import check_size
from distcl.plugins.registry import BUILT_IN, absolute_name, method_code
from distcl.store.config_file import ConfigFile, find_config, read_config
from distcl.store.manifest import Manifest
from distcl.store.method_copy import with_stored_key

Location = str | os.PathLike[str]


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
    overwrite: bool = False
    stored: Manifest | None = None
    """Of the work that this request resumes. `locate` finds it."""
    layout: str | None = None
    is_remote: bool = False
    """Whether it is about to be submitted, so that its data and weights are on other machines."""

    @classmethod
    def from_options(cls, **options: Any) -> "Request":
        """From the options of a command or a Python function, which name the fields of `Compute` one by one."""
        compute = options_from(Compute, **{name: options.pop(name, None) for name in Compute.model_fields})
        return cls(compute=compute, **options)

    def overrides(self) -> Layer:
        options = {
            "dataset": Entry(self.dataset and os.fspath(self.dataset), "DATASET"),
            "method.name": Entry(self.method, "--method"),
            "preset": Entry(self.preset, "--preset"),
            "data": Entry(self.data and os.fspath(self.data), "--data"),
            "layout": Entry(self.layout, "--layout"),
            "seed": Entry(self.seed, "--seed"),
        }
        given = {key: entry for key, entry in options.items() if entry.value is not None}
        for key in given.keys() & self.assignments.keys():
            raise InputError(f"{key} is given twice: by {given[key].source} and by {self.assignments[key].source}.")
        return given | self.assignments

    def config_file(self) -> ConfigFile:
        return read_config(find_config(self.config)) if self.config else ConfigFile({})

    def given(self) -> Layer:
        """Everything that the caller has set, in the config file or in options."""
        return merge_layers(self.config_file().layer, self.overrides())

    def default_preset(self) -> Preset:
        has_gpu = self.compute.gpus_per_worker != 0 and this_machine()[0]["GPU"]
        return "paper" if self.compute.address or has_gpu else "small"

    def resumes_stored_method(self) -> bool:
        if self.stored is None:
            return False
        stored_name = self.stored.method_name
        if (entry := self.given().get("method.name")) is None:
            return stored_name in BUILT_IN  # a folder must never make distcl run code that the caller did not name
        name = absolute_name(str(entry.value))
        code = method_code(name)
        return with_stored_key(name, code, self.stored) is not None if code else name == stored_name

    def remembered(self) -> Layer:
        """The stored settings that replace the preset's. An exported config is complete, and takes none."""
        if self.stored is None or self.config_file().exported or not self.resumes_stored_method():
            return {}
        return remembered_settings(self.stored, self.given())

    def resolve(self) -> ResolvedConfig:
        if self.is_remote:
            return self._without_remote_data().resolve()
        file, remembered = self.config_file(), self.remembered()
        stored = file.exported or bool(remembered)
        config = resolve(remembered | file.layer, self.overrides(), self.default_preset(), stored)
        if config.code and self.stored:
            code = with_stored_key(config.settings.method.name, config.code, self.stored)
            return replace(config, code=code or config.code)
        return config

    def resolve_for(self, experiments: Experiments) -> ResolvedConfig:
        """Also reads the data, and raises a preset's memory to one exemplar a class if it is less than that."""
        config = self.resolve()
        check_size(config.settings)  # before the data, which may take long
        if self.is_remote:
            return config
        # An export's memory had an exemplar for each class of its day, and the data may have gained classes since.
        tuned_on = self.config_file().origin.get("classes") if "memory.size" not in self.overrides() else None
        may_grow = str(tuned_on).isdecimal() and (config.settings.memory.size or 0) >= int(str(tuned_on))
        if config.settings.memory.size is None or ("memory.size" in self.given() | self.remembered() and not may_grow):
            return config
        size = max(config.settings.memory.size, experiments.class_count(config.settings))
        return config.changed({"memory.size": Entry(size, "the data")})

    def _without_remote_data(self) -> "Request":
        """A request that this machine can resolve, so that all but the data and the weights are checked."""
        given, request = {key: entry.value for key, entry in self.given().items()}, replace(self, is_remote=False)
        for path in (given.get("dataset"), given.get("data")):
            if isinstance(path, str) and path not in NAMED_DATASETS and not path.startswith(("/", "~")):
                raise InputError(
                    f"Data does not travel with a job. Give the full path that {path} has on the head node."
                )
        if isinstance(path := given.get("model.weights"), str):
            if not path.startswith(("/", "~")):
                raise InputError(f"Weights do not travel with a job. Give the full path that {path} has on every node.")
            if not os.path.exists(os.path.expanduser(path)):  # the job checks them
                request = replace(request, assignments=self.assignments | {"model.weights": Entry(None, "submit")})
        if given.get("dataset", "digits") in NAMED_DATASETS:
            return request
        assignments = {key: entry for key, entry in request.assignments.items() if key != "dataset"}
        return replace(request, dataset="digits", assignments=assignments)


def remembered_settings(stored: Manifest, given: Mapping[str, Entry]) -> Layer:
    """A folder's settings. There are none for a command that names another preset or another named data set."""
    settings = stored.settings
    dataset, preset = (given[key].value if key in given else settings[key] for key in ("dataset", "preset"))
    is_named = dataset in NAMED_DATASETS or settings["dataset"] in NAMED_DATASETS  # a folder of images may move
    if preset != settings["preset"] or (is_named and dataset != settings["dataset"]):
        return {}
    # The rest of these describe the machine or the moment, such as where a copy of the data is.
    left_out = NON_RESULT_KEYS - {"preset", "model.weights"}
    left_out -= set() if "dataset" in given else {"dataset", "data", "layout"}
    return as_layer({key: value for key, value in settings.items() if key not in left_out}, "stored settings")
