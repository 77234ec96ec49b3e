"""Where a search's points come from. Each is a function of the seed and the trials before it."""

import warnings
from collections.abc import Iterable

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from distcl.hashing import derive_seed, digest, generator
from distcl.search.options import DEFAULT_SAMPLED_TRIALS, SearchOptions
from distcl.search.space import Point, Space

DRAWS_PER_POINT = 50
"""How long to go on drawing before concluding that a finite space has no new point left."""


def trial_budget(space: Space, options: SearchOptions) -> int:
    if options.sampler == "grid":
        points = len(space.grid())
        return min(points, options.trials or points)
    # Given only a time budget, a sampler goes on until that is spent.
    return int(min(space.size, options.trials or (1000 if options.is_timed else DEFAULT_SAMPLED_TRIALS)))


def planned_points(space: Space, options: SearchOptions, seed: int) -> list[Point]:
    """The points that are known beforehand. A larger budget only adds to them."""
    count = trial_budget(space, options)
    if options.sampler == "tpe":
        return []
    if options.sampler == "random":
        return _random_points(space, count, seed)
    grid = space.grid()
    if count == len(grid) and not options.is_timed:
        return grid
    # A budget that ends a grid early should not leave out one side of it.
    return [grid[index] for index in generator(seed, "grid").permutation(len(grid))[:count]]


def _scratch_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _random_points(space: Space, count: int, seed: int, taken: Iterable[Point] = ()) -> list[Point]:
    study, distributions = _scratch_study(optuna.samplers.RandomSampler(seed)), space.distributions()
    seen, points = {digest(point) for point in taken}, []
    for _ in range(DRAWS_PER_POINT * (count + len(seen))):
        point = space.decode(study.ask(distributions).params)
        if digest(point) not in seen:
            seen.add(digest(point))
            points.append(point)
        if len(points) == count:
            break
    return points


def propose(space: Space, earlier: list[tuple[Point, FrozenTrial]], seed: int) -> Point | None:
    """TPE's next point. A new sampler is given all earlier trials each time, so resuming needs no sampler state."""
    seed = derive_seed(seed, "tpe", len(earlier)) % 2**32
    distributions = space.distributions()
    known = [({key: values[key] for key in space.dimensions}, trial) for values, trial in earlier]
    with warnings.catch_warnings(action="ignore"):
        study = _scratch_study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
    for point, trial in known:
        study.add_trial(_for_sampler(space.encode(point), distributions, trial))
    point = space.decode(study.ask(distributions).params)
    taken = [each for each, _ in known]
    return point if point not in taken else next(iter(_random_points(space, 1, seed, taken)), None)


def _for_sampler(params: Point, distributions: dict[str, BaseDistribution], trial: FrozenTrial) -> FrozenTrial:
    if trial.state == TrialState.COMPLETE:
        return optuna.trial.create_trial(params=params, distributions=distributions, value=trial.value)
    # TPE ignores failures, and would keep returning to where training diverges. Pruned ones rank last.
    state = TrialState.PRUNED if trial.state.is_finished() else TrialState.RUNNING
    curve = {} if trial.state == TrialState.FAIL else dict(trial.intermediate_values)
    return optuna.trial.create_trial(params=params, distributions=distributions, state=state, intermediate_values=curve)
