"""Refuses a setting that the caller has given, and that cannot act."""

from collections.abc import Iterator, Mapping

from distcl.config.shipped import shipped_files
from distcl.config.validation import fields_by_key, validate_key
from distcl.errors import InputError
from distcl.experiment.experiment import Experiment
from distcl.experiment.inactive import SEARCH_ONLY, inactive_in_all
from distcl.experiment.resolved_config import ResolvedConfig, is_complete, preset_config
from distcl.store.config_file import find_config
from distcl.store.manifest import Manifest
from distcl.workflows.request import Request


def refuse_unused(request: Request, experiments: list[Experiment], resumed: Mapping[str, Manifest] = {}) -> None:
    """A setting need act in only one of the command's experiments. `resumed` has the manifests of its parts."""
    overrides, given = request.overrides(), request.given()
    keys = set(overrides) | set(_typed_into_config(request, experiments[0].config))
    keys -= {"train.epochs"} if "train.min_steps" in keys else set()  # together they mean "whichever is longer"
    stored = [each.settings for each in (request.stored, *resumed.values()) if each]
    for key, cause in inactive_in_all(experiments, keys).items():
        config = next(each.config for each in experiments if key in each.config.values)
        value, field = validate_key(type(config.settings), key, given[key]), fields_by_key(type(config.settings))[key]
        is_default, is_presets = value == field.default, value == preset_config(config).values[key]
        # A file lists many settings, so there a line that asks for nothing unusual is no request.
        asks_nothing = is_default and is_presets if key in overrides else is_default or is_presets
        if not asks_nothing and not any(each.get(key, field) == value for each in stored):
            raise InputError(f"{given[key].source}: {key} cannot act, because {cause}. Leave it out, or change that.")


def _typed_into_config(request: Request, config: ResolvedConfig) -> Iterator[str]:
    """distcl's own configs hold settings for every case, and one file may serve both `tune` and `train`."""
    file = request.config_file()
    is_shipped = request.config and find_config(request.config) in shipped_files("configs").values()
    if not (file.exported or is_shipped or is_complete(file.layer, type(config.settings))):
        yield from (key for key in file.layer if key not in (*SEARCH_ONLY, "scenario.split_seed"))
