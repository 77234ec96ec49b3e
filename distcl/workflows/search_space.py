"""The space that a request searches: its own, its folder's or its method's, without what cannot act."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from distcl.config.keys import Values
from distcl.errors import NOTES, InputError
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.inactive import inactive_in_all
from distcl.experiment.resolved_config import ResolvedConfig, as_layer
from distcl.search.options import SearchOptions
from distcl.search.samplers import trial_budget
from distcl.search.space import Space, load_space, parse_space
from distcl.store.folder import Folder
from distcl.workflows.request import Location, Request

SpaceSource = Location | Mapping[str, object] | None
STORED_SPACE = "the stored space"


def space_of(
    request: Request, source: SpaceSource, options: SearchOptions, experiments: Experiments
) -> tuple[ResolvedConfig, Space]:
    """With the starting settings. A setting that acts at no point is refused, or left out of a space of distcl's."""
    space = space_as_written(request, source)
    trial_budget(space, options)
    base = request.resolve_for(experiments)  # only now, since it reads the data
    varied = [key for key, values in space.dimensions.items() if values != [base.values[key]]]
    inactive = inactive_in_all(corner_experiments(base, space, experiments), varied, options.first_tasks)
    for key, cause in inactive.items():
        if not (request.stored and request.stored.space.get(key) == space.as_values()[key]) and source is not None:
            raise InputError(f"{space.origin}: {key} cannot act at any point, because {cause}.")
    return base, space.without(inactive) if source is None and space.origin != STORED_SPACE else space


def corner_experiments(base: ResolvedConfig, space: Space, experiments: Experiments) -> Iterator[Experiment]:
    for point in space.corners():
        with suppress(InputError):  # the planner reports it, if it is a point that would be run
            yield experiments.for_search(base.changed(as_layer(point, space.origin)))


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
        _, default = space_of(without_space, None, options, experiments)
        if default.dimensions != space.dimensions:
            NOTES.warning(
                f"{folder} keeps the space that it last searched, which differs from the default space today. "
                f"--space {default.origin} searches that instead."
            )
