"""New classes as one more task, learnt into a new run."""

import os
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from distcl.api.finished_run import FinishedRun
from distcl.api.locating import default_name, locate, manifest_of
from distcl.api.request import Location, Request
from distcl.api.resume_notes import note_code, note_conditions
from distcl.api.session import check_batch, local_allocation
from distcl.api.training import Training
from distcl.config.non_result_keys import NON_RESULT_KEYS
from distcl.config.yaml_file import Layer
from distcl.data.extension import extended_stream, joined_split
from distcl.data.sources import load_split
from distcl.data.stream import Stream, build_stream
from distcl.distributed.collectives import Group, local_device
from distcl.errors import NOTES, InputError
from distcl.hashing import digest
from distcl.methods.resolved_config import ResolvedConfig, as_layer, set_options
from distcl.scheduling.planner import ScheduledRun
from distcl.store.claim import check_available, trained_manifest
from distcl.store.folder import Folder
from distcl.store.kept_images import KeptImages
from distcl.store.result import RunResult
from distcl.store.state import State, place
from distcl.store.state_store import StateStore
from distcl.training.evaluation import evaluate
from distcl.training.experiment import Experiment

ONE_TASK = {
    "data": None,
    "scenario.classes": None,
    "scenario.tasks": 1,
    "scenario.first_task": None,
    "scenario.order": "labels",
    "scenario.test_share": None,
}
# The stored network and images were made for these.
UNCHANGEABLE = (
    "model.",
    "images.",
    "method.name",
    "method.injection_head",
    "method.accumulation_head",
    "method.readout",
    "method.duplex",
)


@dataclass
class Extension(Training):
    parent: FinishedRun

    @classmethod
    def plan_from(cls, location: Location, request: Request, trust_code: bool = False) -> "Extension":
        parent = FinishedRun.open(location, trust_code)
        if parent.config.settings.method.name == "joint":
            raise InputError(
                "joint trains on all earlier data, which a run does not carry. Train it anew on all classes."
            )
        local_allocation(request.compute, single_job=True)
        given, dataset = request.given(), os.fspath(request.dataset or "")
        # The default folder's name depends on no preset, so only a folder that --out names can differ from it.
        stored = None if request.out is None or request.overwrite else trained_manifest(Folder(os.fspath(request.out)))
        resumed = stored.settings if stored and stored.fixed.get("extends") == parent.result.state else {}
        remembered = {key: value for key, value in resumed.items() if key not in {*NON_RESULT_KEYS, "method.name"}}
        config = _extended_config(parent, dataset, as_layer(remembered, "stored settings") | given)
        stream = _stream(parent, config)
        config.method.check(config.settings, len(stream.order))
        inherited = tuple(digest(parent.result.state, task) for task in range(parent.state.scores.tasks))
        experiment = Experiment(config, stream, inherited)
        check_batch(experiment, request.compute)
        plain = _extended_config(parent, dataset, {}).values
        changes = {key: value for key, value in config.values.items() if value != plain[key]}
        command = ["extend", parent.folder.location, config.settings.dataset, *set_options(changes)]
        manifest = manifest_of("run", experiment, command, request, {"extends": parent.result.state})
        folder, request = locate(request, "run", lambda each: default_name(manifest))
        _check_apart(folder, parent.folder, request.overwrite)
        check_available(folder, manifest, request.overwrite)
        if request.stored:
            if kept := [f"{key} {value}" for key, value in changes.items() if key not in given]:
                NOTES.warning(f"{folder} keeps the settings that it began with: {', '.join(kept)}.")
            note_code(folder, request.stored, config)
            note_conditions(folder, [folder], config, request.compute)
        return cls(experiment, folder, manifest, request.overwrite, parent)

    def schedule(self, name: str) -> ScheduledRun:
        """First copies the parent's last state here, with its memory's rows renumbered to those of the kept images."""
        store, state = StateStore(self.folder), self.parent.state
        if self.experiment.keys[-1] not in store.stored_keys():
            moved = replace(state, memory=replace(state.memory, rows=np.arange(len(state.memory))))
            store.write(self.experiment.inherited[-1], moved.to_bytes(), moved.scores)
        return super().schedule(name)

    def result(self, state: State) -> RunResult:
        """Before and after are measured on the same images: the sample that the parent kept."""
        group = Group(local_device())
        method = place(self.parent.method(), group.device)
        before = evaluate(method, self.experiment.stream, len(self.experiment.inherited), group).by_class
        pairs = zip(before, state.scores.class_accuracy, strict=False)
        drop = fmean(old - new for old, new in pairs if old is not None and new is not None)
        return replace(super().result(state), class_accuracy_before=before, old_class_drop=drop)


def _check_apart(out: Folder, parent: Folder, overwrite: bool) -> None:
    inner, outer = (
        f"{each.location if each.remote else each.path.resolve()}".partition("?")[0].rstrip("/") + "/"
        for each in (out, parent)
    )
    if inner.startswith(outer) or (overwrite and outer.startswith(inner)):
        raise InputError(f"--out must be outside {parent}, which extend leaves untouched.")


def _extended_config(parent: FinishedRun, folder: str, given: Layer) -> ResolvedConfig:
    config = parent.config
    if not os.path.isdir(path := os.path.abspath(os.path.expanduser(folder))):
        raise InputError(f"{folder} is not a folder. It should hold one folder of images for each new class.")
    extended = config.changed(as_layer(ONE_TASK, "extend") | given | as_layer({"dataset": path}, "FOLDER"))
    required = config.values | ONE_TASK
    for key in given:
        if (key.startswith(UNCHANGEABLE) or key in ONE_TASK) and extended.values[key] != required[key]:
            raise InputError(f"{given[key].source}: extend cannot change {key}.")
    classes, memory = len(parent.result.classes), config.settings.memory
    if extended.settings.memory.capacity(classes) < memory.capacity(classes):
        raise InputError(f"extend can raise memory.size from {memory}, but not lower it.")
    return extended


def _stream(parent: FinishedRun, config: ResolvedConfig) -> Stream:
    settings, kept, names = config.settings, KeptImages.read(parent.folder), parent.result.classes
    new = build_stream(settings.scenario, load_split(settings, "train"), load_split(settings, "test"))
    if known := sorted(set(names) & set(new.class_names)):
        raise InputError(f"{parent.folder} already knows {', '.join(known)}. extend takes new classes only.")
    first_id = int(kept.next_id[0])
    train = joined_split(kept.exemplars, kept.exemplar_labels, kept.exemplar_ids, names, new.train, first_id)
    scored = joined_split(kept.held_out, kept.held_out_labels, np.arange(len(kept.held_out)), names, new.scored, 0)
    return extended_stream(train, scored, parent.result.task_sizes, new)
