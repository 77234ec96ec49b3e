"""Where a search's points come from. Each is a function of the seed and the trials before it."""

import math
import warnings
from collections.abc import Iterable
from contextlib import suppress

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from distcl.hashing import derive_seed, digest, generator
from distcl.search.options import DEFAULT_SAMPLED_TRIALS, SearchOptions
from distcl.search.space import Point, Space

DRAWS_PER_POINT = 50
"""How long to go on drawing before concluding that a finite space has no new point left."""
MOST_CANDIDATES = 500
"""Of a race, whose model's cost grows with the cube of their number."""


def trial_budget(space: Space, options: SearchOptions) -> int:
    if options.budget:
        return int(min(space.size, options.trials or math.inf, MOST_CANDIDATES))
    if options.sampler == "grid":
        points = len(space.grid())
        return min(points, options.trials or points)
    # Given only a time budget, a sampler goes on until that is spent.
    return int(min(space.size, options.trials or (1000 if options.is_timed else DEFAULT_SAMPLED_TRIALS)))


def planned_points(space: Space, options: SearchOptions, seed: int) -> list[Point]:
    """The points that are known beforehand. A larger budget only adds to them."""
    count = trial_budget(space, options)
    if options.is_adaptive:
        return []
    if options.sampler == "random" or (options.budget and space.size > MOST_CANDIDATES):
        return _random_points(space, count, seed)
    grid = space.grid()
    if count == len(grid) and (options.budget or not options.is_timed):
        return grid
    # A budget that ends a grid early should not leave out one side of it.
    return [grid[index] for index in generator(seed, "grid").permutation(len(grid))[:count]]


def _scratch_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _random_points(space: Space, count: int, seed: int, taken: Iterable[Point] = ()) -> list[Point]:
    study, distributions = _scratch_study(optuna.samplers.RandomSampler(seed)), space.distributions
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
    distributions = space.distributions
    known = [({key: values[key] for key in space.dimensions}, trial) for values, trial in earlier]
    with warnings.catch_warnings(action="ignore"):
        study = _scratch_study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
    for point, trial in known:
        study.add_trial(_for_sampler(space.encode(point), distributions, trial))
    point = space.decode(study.ask(distributions).params)
    taken = [each for each, _ in known]
    return point if point not in taken else next(iter(_random_points(space, 1, seed, taken)), None)


class CallersSampler:
    """Asks and tells one Optuna study for a whole launch, since a sampler may keep its state there."""

    def __init__(self, sampler: optuna.samplers.BaseSampler, space: Space) -> None:
        self.study, self.space = _scratch_study(sampler), space
        self._asked: dict[str, optuna.Trial] = {}
        self._told: dict[str, FrozenTrial] = {}

    def propose(self, earlier: list[tuple[Point, FrozenTrial]]) -> Point | None:
        for values, trial in earlier:
            point = {key: values[key] for key in self.space.dimensions}
            if (name := digest(point)) in self._told or (name in self._asked and not trial.state.is_finished()):
                continue
            if name in self._asked:
                self._tell(self._asked.pop(name), trial)
            else:  # from an earlier launch
                self.study.add_trial(_for_sampler(self.space.encode(point), self.space.distributions, trial))
            self._told[name] = trial
        for _ in range(DRAWS_PER_POINT + len(earlier)):  # a seeded sampler begins by repeating an earlier launch
            with warnings.catch_warnings(action="ignore"):
                asked = self.study.ask(self.space.distributions)
            point = self.space.decode(asked.params)
            if (name := digest(point)) not in self._told and name not in self._asked:
                self._asked[name] = asked
                return point
            self._tell(asked, self._told.get(name))
        return None

    def _tell(self, asked: optuna.Trial, result: FrozenTrial | None) -> None:
        score = result.value if result and result.state == TrialState.COMPLETE else None
        with suppress(RuntimeError):  # a sampler that has run out of points stops the study, which raises this
            self.study.tell(asked, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)


def _for_sampler(params: Point, distributions: dict[str, BaseDistribution], trial: FrozenTrial) -> FrozenTrial:
    if trial.state == TrialState.COMPLETE:
        return optuna.trial.create_trial(params=params, distributions=distributions, value=trial.value)
    # TPE ignores failures, and would keep returning to where training diverges. Pruned ones rank last.
    state = TrialState.PRUNED if trial.state.is_finished() else TrialState.RUNNING
    curve = {} if trial.state == TrialState.FAIL else dict(trial.intermediate_values)
    return optuna.trial.create_trial(params=params, distributions=distributions, state=state, intermediate_values=curve)
