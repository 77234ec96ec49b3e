"""The space that a request searches: its own, its folder's or its method's, without what cannot act."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from distcl.caller_state import caller_state_restored
from distcl.config.keys import Json, Values
from distcl.costs.dry_run import dry_run_task
from distcl.costs.timing import step_timer
from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.errors import NOTES, InputError, note_once
from distcl.experiment.experiment import Experiments
from distcl.experiment.inactive import inactive_in_all
from distcl.experiment.resolved_config import as_layer
from distcl.plugins.registry import BUILT_IN
from distcl.search.options import SearchOptions
from distcl.search.points import Points
from distcl.search.samplers import trial_budget
from distcl.search.space import Space
from distcl.search.space_file import load_space, parse_space
from distcl.store.folder import Folder
from distcl.workflows.request import Location, Request

SpaceSource = Location | Mapping[str, object] | None
STORED_SPACE = "the stored space"


def points_of(request: Request, source: SpaceSource, options: SearchOptions, experiments: Experiments) -> Points:
    """A setting that acts at no point is refused, or left out if distcl chose it."""
    space = space_as_written(request, source)
    trial_budget(space, options)
    start = request.resolve_for(experiments)  # only now, since it reads the data
    experiments.for_search(start)  # so that its own faults are not taken for those of some points
    space = _with_possible_values(Points(start, space, experiments))
    varied = [key for key, values in space.dimensions.items() if values != [start.values[key]]]
    inactive = inactive_in_all(Points(start, space, experiments).corners(), varied, options.first_tasks)
    ours = set(space.dimensions if source is None and space.origin != STORED_SPACE else space.from_wide)
    for key, cause in inactive.items():
        is_stored = request.stored and request.stored.space.get(key) == space.as_values()[key]
        if source is not None and key not in ours and not is_stored:
            raise InputError(f"{space.origin}: {key} cannot act at any point, because {cause}.")
    return Points(start, space.without(ours & inactive.keys()), experiments, options.first_tasks)


def _with_possible_values(points: Points) -> Space:
    """Takes out of the wide space the values that the starting settings cannot take, as iCaRL takes no reservoir."""
    space, dimensions = points.space, dict(points.space.dimensions)
    for key in sorted(space.from_wide):
        values = cast(list[Json], dimensions[key])
        dimensions[key] = [value for value in values if points.admit({key: value}) is not None]
    if "method.adjust_logits" in space.from_wide and (cause := _why_logits_cannot_be_adjusted(points)):
        dimensions["method.adjust_logits"] = [points.start.values["method.adjust_logits"]]
        points.impossible["adjust_logits=True"] = cause
    for point, cause in points.impossible.items():
        note_once(f"The wide space leaves out {point}. {cause}")
    single = [key for key in space.from_wide if dimensions[key] == [points.start.values[key]]]
    return replace(space, dimensions=dimensions).without(single)


def _why_logits_cannot_be_adjusted(points: Points) -> str | None:
    """Only a step of task 2 shows this of a user's method, and a trial that met it would stop the search."""
    experiment = points.experiment_of({"method.adjust_logits": True})
    config = experiment.config
    is_tried = config.has_additions and len(experiment.keys) > 1 and config.settings.method.name not in BUILT_IN
    try:
        if is_tried:
            with caller_state_restored():
                task = dry_run_task(experiment, 2, Group(local_device(use_gpu=False)))
                step_timer(task, task.main_phase())
    except InputError as error:
        return str(error).removesuffix(" Leave it out, or change that.")
    except Exception:  # its loss may need what task 1 would have left. A real fault shows in the trials
        return None
    return None


def pinned_space(request: Request, source: SpaceSource) -> Values:
    """What --set takes out of the folder's space. The same command without that --set searches it again."""
    stored = _stored_space(request, source)
    return {key: values for key, values in stored.items() if key in request.overrides()}


def _stored_space(request: Request, source: SpaceSource) -> Values:
    if source is None and request.stored and request.resumes_stored_method():
        return request.stored.pinned_space | request.stored.space
    return {}


def space_as_written(request: Request, source: SpaceSource) -> Space:
    base, overrides = request.resolve(), request.overrides()
    if isinstance(source, Mapping):
        return parse_space(as_layer(source, "space"), "space", base, overrides)
    if stored := _stored_space(request, source):
        searched = {key: values for key, values in stored.items() if key not in overrides}
        return parse_space(as_layer(searched, STORED_SPACE), STORED_SPACE, base, overrides)
    return load_space(None if source is None else Path(source), base, overrides)


def note_remembered_space(
    folder: Folder, space: Space, request: Request, options: SearchOptions, experiments: Experiments
) -> None:
    with suppress(InputError):  # a user's method has no default space
        assert request.stored
        without_space = replace(request, stored=replace(request.stored, space={}, pinned_space={}))
        default = points_of(without_space, None, options, experiments).space
        if default.dimensions != space.dimensions:
            NOTES.warning(
                f"{folder} keeps the space that it last searched, which differs from the default space today. "
                f"--space {default.origin} searches that instead."
            )
