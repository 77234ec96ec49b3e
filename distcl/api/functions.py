"""`distcl.train` and `distcl.tune`. Their arguments are the commands' options."""

from collections.abc import Mapping, Sequence

from optuna.samplers import BaseSampler

from distcl.api.request import Location, Request
from distcl.api.session import Session
from distcl.api.training import Training
from distcl.api.tuning import Search, SpaceSource
from distcl.caller_state import caller_state_restored
from distcl.cluster.compute import Compute
from distcl.config.settings import Preset
from distcl.config.validation import options_from
from distcl.methods.class_names import name_of
from distcl.methods.registry import MethodClass
from distcl.methods.resolved_config import as_layer
from distcl.metrics import Objective
from distcl.report.trackers import check_tracker
from distcl.search.options import Sampler, SearchOptions
from distcl.search.results import StudyResult
from distcl.store.result import RunResult


def train(
    dataset: Location | None = None,
    *,
    method: str | MethodClass | None = None,
    preset: Preset | None = None,
    config: Location | None = None,
    settings: Mapping[str, object] | None = None,
    data: Location | None = None,
    seed: int | None = None,
    out: Location | None = None,
    workers: int = 1,
    address: str | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    overwrite: bool = False,
) -> RunResult:
    """Train on all training images and report on the test set. `settings` takes the keys of `--set`."""
    compute = options_from(
        Compute,
        workers=workers,
        address=address,
        cpus_per_worker=cpus_per_worker,
        gpus_per_worker=gpus_per_worker,
    )
    assignments = as_layer(settings or {}, "settings")
    request = Request(dataset, name_of(method), preset, config, assignments, data, seed, out, compute, overwrite)
    with caller_state_restored(), Session(compute) as session:
        return Training.plan(request).run(session)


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
    compute = options_from(
        Compute,
        workers=workers,
        address=address,
        cpus_per_worker=cpus_per_worker,
        gpus_per_worker=gpus_per_worker,
        concurrency=concurrency,
    )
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
    request = Request(dataset, name_of(method), preset, config, assignments, data, seed, out, compute, overwrite)
    with caller_state_restored(), Session(compute) as session:
        return Search.plan(request, space, options).run(session, test_winner, trackers)
