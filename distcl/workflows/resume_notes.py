"""Tells the user of anything that could change a result, and that does not stop stored work from being reused."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from distcl.cluster.compute import Compute
from distcl.config.keys import NON_RESULT_KEYS, Values, short_value
from distcl.distributed.devices import local_device
from distcl.errors import NOTES, DamagedFileError, DistclError, listed
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.metrics import TrainedWith
from distcl.plugins.registry import built_in_fingerprint, short_name
from distcl.report.text import conditions
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.store.migrations.method_code import notes_on_old_folder
from distcl.store.state import State
from distcl.store.state_store import StateStore
from distcl.training.learn import trained_with
from distcl.workflows.request import Request
from distcl.workflows.session import local_allocation

SETTINGS_SHOWN = 8
_RETRAIN = "--overwrite trains it anew."


def note_on_resuming(folder: Folder, request: Request, config: ResolvedConfig, experiments: Experiments) -> None:
    """For a run or a study."""
    _note_origin(request, config)
    if request.stored is None:
        return
    defaults = None
    with suppress(DistclError):  # as when only the folder names the data set
        defaults = replace(request, stored=None).resolve_for(experiments).values
    note_remembered_settings(folder, config.values, defaults)
    note_code(folder, request.stored, config)
    note_conditions(folder, [folder], config, request.compute, "train.precision" in request.stored.space)


def note_remembered_settings(name: object, values: Values, defaults: Values | None) -> None:
    """`defaults` is what the same command would use in a new folder."""
    if defaults is None:
        return NOTES.warning(f"{name} supplies the settings that this command does not give.")
    ignored = NON_RESULT_KEYS - {"preset"}
    changed = [key for key in values if key not in ignored and values[key] != defaults.get(key, values[key])]
    if changed:
        shown = [f"{key} {short_value(values[key])} (not {short_value(defaults[key])})" for key in changed]
        NOTES.warning(
            f"{name} keeps the settings that it began with, which differ from the {defaults['preset']} preset's "
            f"today: {listed(shown, SETTINGS_SHOWN)}. For the preset's, choose another --out."
        )


def note_code(folder: Folder, stored: Manifest, config: ResolvedConfig) -> None:
    name = config.settings.method.name
    if stored.built_in_code not in (None, built_in_fingerprint(config.method)):
        NOTES.warning(
            f"distcl's own code for {short_name(name)} has changed since {folder} began, but its revision has not, "
            f"so the stored results are reused. If you changed what that code computes, {_RETRAIN}"
        )
    reason = None
    if config.code is None and not config.method.__module__.startswith("distcl."):
        reason = "its class has no source file to read"
    elif config.code and config.code.files.loads_other_code:
        reason = "it loads code other than by import statements"
    if reason:
        NOTES.warning(f"{folder} is reused without a full check of {name}: {reason}. If it has changed, {_RETRAIN}")
    for note in notes_on_old_folder(folder, stored, name, config.code):
        NOTES.warning(note)


def note_conditions(
    name: object, folders: list[Folder], config: ResolvedConfig, compute: Compute, precision_varies: bool = False
) -> None:
    """Names the devices, precisions and worker counts of the stored tasks, if this launch's may differ."""
    stored = [each for folder in folders for each in _conditions_in(folder)]
    now = "runs on a cluster, whose devices may differ"
    if allocation := local_allocation(compute, single_job=False):
        here = trained_with(config, local_device(bool(allocation.gpus)), compute.workers)
        compared = ("device", "workers") if precision_varies else ("device", "workers", "precision")
        stored = [each for each in stored if any(each.get(key) != here.get(key) for key in compared)]
        now = f"would train {conditions(here)}"
    if stored:
        NOTES.warning(
            f"{name} has tasks that were trained {' and '.join(sorted(set(map(conditions, stored))))}. "
            f"They are reused, although this launch {now}. {_RETRAIN}"
        )


def _conditions_in(folder: Folder) -> Iterator[TrainedWith]:
    store = StateStore(folder)
    yield from (scores.trained_with[-1] for scores in store.all_scores())
    for key in store.unfinished_keys():
        with suppress(DamagedFileError):  # the launch reports it
            if content := store.read(key, progress=True):
                yield from State.from_bytes(content).scores.trained_with


def _note_origin(request: Request, config: ResolvedConfig) -> None:
    """An exported config fixes every setting, but not the method's code."""
    file = request.config_file()
    if not file.origin or "method.name" in request.overrides():
        return
    name, revision = short_name(config.settings.method.name), file.origin["revision"]
    if str(revision) != str(config.revision):
        NOTES.warning(f"{request.config} was tuned with revision {revision} of {name}, and this is {config.revision}.")
    if config.code and file.origin.get("method_code", config.code.fingerprint) != config.code.fingerprint:
        NOTES.warning(f"The code of {name} has changed since {request.config} was tuned.")
