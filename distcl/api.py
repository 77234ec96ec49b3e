"""The public functions. Their arguments are the commands' options."""

import os
from collections.abc import Collection, Mapping, Sequence

from optuna.samplers import BaseSampler

from distcl.caller_state import caller_state_restored
from distcl.cluster.compute import make_compute
from distcl.config.settings import Layout, Preset
from distcl.config.validation import options_from
from distcl.experiment.resolved_config import as_layer
from distcl.metrics import Objective
from distcl.plugins.class_names import name_of
from distcl.plugins.registry import MethodClass
from distcl.report.comparison import ComparisonResult, read_comparison
from distcl.report.trackers import check_tracker
from distcl.search.options import Sampler, SearchOptions
from distcl.search.results import StudyResult, read_study
from distcl.store.folder import Folder
from distcl.store.manifest import read_manifest
from distcl.store.result import RunResult, read_result
from distcl.workflows.comparing import Comparison, check_failures, tuning_options
from distcl.workflows.data_notes import note_on_data, summarise
from distcl.workflows.editing import Edit
from distcl.workflows.extending import Extension, check_drop, check_max_drop
from distcl.workflows.request import Location, Request
from distcl.workflows.search_space import SpaceSource
from distcl.workflows.session import Session
from distcl.workflows.training import Training
from distcl.workflows.tuning import Search


def train(
    dataset: Location | None = None,
    *,
    method: str | MethodClass | None = None,
    preset: Preset | None = None,
    config: Location | None = None,
    settings: Mapping[str, object] | None = None,
    data: Location | None = None,
    layout: Layout | None = None,
    seed: int | None = None,
    out: Location | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    overwrite: bool = False,
) -> RunResult:
    """Train on all training images and report on the test set. `settings` takes the keys of `--set`."""
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker)
    assignments = as_layer(settings or {}, "settings")
    request = Request(
        dataset, name_of(method), preset, config, assignments, data, seed, out, compute, overwrite, layout=layout
    )
    with caller_state_restored(), Session(compute) as session:
        training = Training.plan(request)
        note_on_data(training.data_summary())
        return training.run(session)


def tune(
    dataset: Location | None = None,
    *,
    space: SpaceSource = None,
    sampler: Sampler | BaseSampler = "grid",
    trials: int | None = None,
    budget: int | str | None = None,
    minutes: float | None = None,
    gpu_hours: float | None = None,
    prune: bool = False,
    prune_budget: float | None = None,
    objective: Objective = "final",
    first_tasks: int | None = None,
    confirm: int | None = None,
    confirm_seeds: int | None = None,
    verdict: bool | None = None,
    verdict_seeds: int | None = None,
    test_winner: bool = False,
    log: str | Sequence[str] = (),
    method: str | MethodClass | None = None,
    preset: Preset | None = None,
    config: Location | None = None,
    settings: Mapping[str, object] | None = None,
    data: Location | None = None,
    layout: Layout | None = None,
    seed: int | None = None,
    out: Location | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    concurrency: int | None = None,
    overwrite: bool = False,
) -> StudyResult:
    """Search on held-out training images. `space` is a file, a shipped space's name or a mapping."""
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker, concurrency)
    options = options_from(
        SearchOptions,
        sampler=sampler,
        trials=trials,
        minutes=minutes,
        gpu_hours=gpu_hours,
        prune=prune,
        prune_budget=prune_budget,
        objective=objective,
        first_tasks=first_tasks,
        confirm=confirm,
        confirm_seeds=confirm_seeds,
        budget=budget,
        verdict=verdict,
        verdict_seeds=verdict_seeds,
    )
    trackers = [log] if isinstance(log, str) else log
    for name in trackers:
        check_tracker(name)
    assignments = as_layer(settings or {}, "settings")
    request = Request(
        dataset, name_of(method), preset, config, assignments, data, seed, out, compute, overwrite, layout=layout
    )
    with caller_state_restored(), Session(compute) as session:
        search = Search.plan(request, space, options)
        note_on_data(summarise(search.experiments.for_search(search.base)))
        return search.run(session, test_winner, trackers)


def compare(
    dataset: Location | None = None,
    *,
    methods: str | Sequence[str | MethodClass],
    seeds: int = 3,
    tune: bool = False,
    trials: int | None = None,
    space: Location | Mapping[str, Location] | None = None,
    prune: bool = False,
    preset: Preset | None = None,
    config: Location | None = None,
    settings: Mapping[str, object] | None = None,
    data: Location | None = None,
    layout: Layout | None = None,
    seed: int | None = None,
    out: Location | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    concurrency: int | None = None,
    overwrite: bool = False,
) -> ComparisonResult:
    """Train several methods over several seeds. `space` is a file for all of them, or maps methods to files."""
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker, concurrency)
    if isinstance(space, Mapping):
        spaces = [f"{method}={os.fspath(file)}" for method, file in space.items()]
    else:
        spaces = [] if space is None else [os.fspath(space)]
    tuning = tuning_options(tune, trials, prune, spaces)
    listed = methods if isinstance(methods, str) else ",".join(name_of(each) or "" for each in methods)
    assignments = as_layer(settings or {}, "settings")
    request = Request(dataset, None, preset, config, assignments, data, seed, out, compute, overwrite, layout=layout)
    with caller_state_restored(), Session(compute) as session:
        comparison = Comparison.plan(request, listed, seeds, tuning, spaces)
        note_on_data(summarise(*(entrant.experiment for entrant in comparison.entrants)))
        result = comparison.run(session)
    check_failures(result)
    return result


def extend(
    run: Location,
    folder: Location,
    *,
    new_classes: str | Collection[str] = (),
    max_drop: float | None = None,
    config: Location | None = None,
    settings: Mapping[str, object] | None = None,
    layout: Layout | None = None,
    seed: int | None = None,
    out: Location | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> RunResult:
    """Learn a folder's images, of new classes or known ones. Past `max_drop` it raises, and keeps the new run."""
    check_max_drop(max_drop)
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker)
    assignments = as_layer(settings or {}, "settings")
    request = Request(folder, None, None, config, assignments, None, seed, out, compute, overwrite, layout=layout)
    with caller_state_restored(), Session(compute) as session:
        extension = Extension.plan_from(run, request, trust_code, _names(new_classes))
        note_on_data(extension.data_summary())
        result = extension.run(session)
    check_drop(result, max_drop)
    return result


def rename(
    run: Location,
    names: Mapping[str, str],
    *,
    merge: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> RunResult:
    """`names` maps old names to new ones. With `merge`, classes that end up with one name become one class."""
    request = Request(out=out, overwrite=overwrite)
    with caller_state_restored(), Session(request.compute) as session:
        return Edit.renaming(run, names, merge, request, trust_code).run(session)


def remove(
    run: Location,
    classes: str | Collection[str],
    *,
    out: Location | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> RunResult:
    """The new run never predicts these classes, and holds none of their images."""
    request = Request(out=out, overwrite=overwrite)
    with caller_state_restored(), Session(request.compute) as session:
        return Edit.removing(run, _names(classes), request, trust_code).run(session)


def _names(given: str | Collection[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def read(location: str | os.PathLike[str]) -> StudyResult | RunResult | ComparisonResult:
    """The results in a folder or at a URI, as `distcl status --json` gives them."""
    folder = Folder(os.fspath(location))
    kind = read_manifest(folder, "study", "run", "comparison").kind
    if kind == "study":
        return read_study(folder)
    return read_result(folder) if kind == "run" else read_comparison(folder)
