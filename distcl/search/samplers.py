"""Where a search's points come from. Each is a function of the seed and the trials before it."""

import itertools
import math
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import optuna
from optuna.trial import FrozenTrial, TrialState

from distcl.hashing import derive_seed, digest, generator
from distcl.search.near_start import draws_near_start
from distcl.search.options import DEFAULT_SAMPLED_TRIALS, MAX_TRIALS, SearchOptions
from distcl.search.points import Points
from distcl.search.space import Point, Space

DRAWS_PER_POINT = 50
"""How long to go on drawing before concluding that a finite space has no new point left."""
MOST_MISSES = 1000
"""After so many different draws in a row that gave no new trial, a space is taken to have none left."""
MOST_LISTED = 500
"""A race chooses among all points of a space up to this size. In a larger one it draws its own, round by round."""

Earlier = list[tuple[Point, FrozenTrial]]


def is_listed(space: Space, options: SearchOptions) -> bool:
    """Whether a race knows all its points beforehand."""
    return space.size <= MOST_LISTED or options.sampler == "random"


def trial_budget(space: Space, options: SearchOptions) -> int:
    """The most points that a search may start."""
    if options.budget:
        most = MOST_LISTED if is_listed(space, options) else MAX_TRIALS
        return int(min(space.size, options.trials or most, most, math.inf if options.hours else int(options.budget)))
    if options.sampler == "grid" and not (options.trials and MAX_TRIALS < space.size < math.inf):
        points = len(space.grid())
        return min(points, options.trials or points)
    return int(min(space.size, options.trials or DEFAULT_SAMPLED_TRIALS))


def planned_points(points: Points, options: SearchOptions, stored: Collection[str]) -> list[Point]:
    """The points that are known beforehand. More trials only add to them."""
    space, seed, count = points.space, points.start.settings.seed, trial_budget(points.space, options)
    if options.is_adaptive:
        return []
    if options.budget:
        count = MOST_LISTED if is_listed(space, options) else 1
    draws: Iterable[Point]
    if options.sampler == "random":
        draws = _random_draws(space, seed, count)
    elif space.size > (MOST_LISTED if options.budget else MAX_TRIALS):
        draws = draws_near_start(space, points.start.values, seed)
        draws = itertools.islice(draws, DRAWS_PER_POINT * count + MOST_MISSES)
    else:
        draws = grid = space.grid()
        if count < len(grid):  # a part of a grid should not leave out one side of it
            draws = [grid[index] for index in generator(seed, "grid").permutation(len(grid))]
        return list(itertools.islice(_new_points(points, draws, stored=stored, misses=math.inf), count))
    return list(itertools.islice(_new_points(points, draws, stored=stored), count))


def _new_points(
    points: Points,
    draws: Iterable[Point],
    taken: Iterable[str] = (),
    stored: Collection[str] = (),
    misses: float = MOST_MISSES,
) -> Iterator[Point]:
    """Those that can be trained, without repeats. `taken` and `stored` have names of points."""
    names, drawn, last_new = set(taken), set[str](), 0
    for draw in draws:
        if digest(draw) not in drawn:
            drawn.add(digest(draw))
            point = points.admit(draw, stored)
            if point is not None and (name := points.name_of(point)) not in names:
                names.add(name)
                last_new = len(drawn)
                yield point
            if len(drawn) >= min(points.space.size, last_new + misses):
                return


def _scratch_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _asked(study: optuna.Study, space: Space, count: int) -> Iterator[Point]:
    return (space.decode(study.ask(space.distributions).params) for _ in range(count))


def _random_draws(space: Space, seed: int, wanted: int) -> Iterator[Point]:
    return _asked(_scratch_study(optuna.samplers.RandomSampler(seed)), space, DRAWS_PER_POINT * wanted + MOST_MISSES)


def propose(points: Points, earlier: Earlier) -> Point | None:
    """TPE's next point. A new sampler is given all earlier trials each time, so resuming needs no sampler state."""
    space, seed = points.space, derive_seed(points.start.settings.seed, "tpe", len(earlier)) % 2**32
    with warnings.catch_warnings(action="ignore"):
        study = _scratch_study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
    for point, trial in earlier:
        study.add_trial(_for_sampler(points, point, trial))
    possible = (draw for draw in _asked(study, space, DRAWS_PER_POINT) if points.admit(draw) is not None)
    draws = itertools.chain(itertools.islice(possible, 1), _random_draws(space, seed, len(earlier) + 1))
    return next(_new_points(points, draws, (points.name_of(point) for point, _ in earlier)), None)


class CallersSampler:
    """Asks and tells one Optuna study for a whole launch, since a sampler may keep its state there."""

    def __init__(self, sampler: optuna.samplers.BaseSampler, points: Points) -> None:
        self.study, self.points = _scratch_study(sampler), points
        self._asked: dict[str, optuna.Trial] = {}
        self._told: dict[str, FrozenTrial] = {}

    def propose(self, earlier: Earlier) -> Point | None:
        points = self.points
        for known, trial in earlier:
            name = points.name_of(known)
            if name in self._told or (name in self._asked and not trial.state.is_finished()):
                continue
            if name in self._asked:
                self._tell(self._asked.pop(name), trial)
            else:  # from an earlier launch
                self.study.add_trial(_for_sampler(points, known, trial))
            self._told[name] = trial
        for _ in range(MOST_MISSES + len(earlier)):  # a seeded sampler begins by repeating an earlier launch
            with warnings.catch_warnings(action="ignore"):
                asked = self.study.ask(points.space.distributions)
            point = points.admit(points.space.decode(asked.params))
            name = "" if point is None else points.name_of(point)
            if name and name not in self._told and name not in self._asked:
                self._asked[name] = asked
                return point
            self._tell(asked, self._told.get(name))
        return None

    def _tell(self, asked: optuna.Trial, result: FrozenTrial | None) -> None:
        score = result.value if result and result.state == TrialState.COMPLETE else None
        with suppress(RuntimeError):  # a sampler that has run out of points stops the study, which raises this
            self.study.tell(asked, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)


def _for_sampler(points: Points, point: Point, trial: FrozenTrial) -> FrozenTrial:
    params = points.space.encode(points.start.values | point)
    distributions = {key: points.space.distributions[key] for key in params}
    if trial.state == TrialState.COMPLETE:
        return optuna.trial.create_trial(params=params, distributions=distributions, value=trial.value)
    # TPE ignores failures, and would keep returning to where training diverges. Pruned ones rank last.
    state = TrialState.PRUNED if trial.state.is_finished() else TrialState.RUNNING
    curve = {} if trial.state == TrialState.FAIL else dict(trial.intermediate_values)
    return optuna.trial.create_trial(params=params, distributions=distributions, state=state, intermediate_values=curve)
