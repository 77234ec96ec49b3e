"""What to expect of each point's final score, from the runs so far.

The model is a Gaussian process: similar settings score alike, a run's early stages foretell its last, and each seed
adds noise. How much each setting matters, and how far each of the rest holds, is fitted to the search's own results.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from distcl.search.positions import Positions
from distcl.search.space import Point

COMPRESSED_FROM = 4
"""Results more standard errors than this below the best count less, so that a collapse does not drown the rest."""
VARIANCES = (8, 1.5, 0.25, 0.25)
"""Before any result, in squared standard errors of a score: of the settings' effect on all stages, of their effect on
neighbouring stages, of a run's luck in all its stages, and of its luck in one."""
VARIANCE_DOUBTS = (1.5, 1, 0.7, 0.7)
RELEVANCE_DOUBT = 1.3
"""How far the fit may take each variance and each setting's relevance: standard deviations of their logarithms."""
TOTAL_RELEVANCE = 8
COST_OF_A_CHANGE = 0.3
"""Each change from the starting settings is expected to lose so many standard errors, give or take as much."""
LEVEL_VARIANCE = 100
"""Each stage's level is unknown. A seed moves it by about one standard error."""
MOST_RESULTS = 150
"""Of each stage, since fitting takes time with the cube of their number."""
LEADERS = 5
_NO_SEED = -1


class Result(NamedTuple):
    point: Point
    seed: int
    stage: int
    """This and the seed count from 0."""
    value: float
    """In points. Minus infinity if the run failed."""


class _Rows(NamedTuple):
    positions: np.ndarray
    prior_means: np.ndarray
    seeds: np.ndarray
    stages: np.ndarray


class ScoreModel:
    def __init__(self, results: Sequence[Result], positions: Positions, stages: int, error: float) -> None:
        """`error` is the standard error of a score."""
        self.positions, self._last_stage, self._error = positions, stages - 1, error
        kept = [each for stage in range(stages) for each in _relative([r for r in results if r.stage == stage], error)]
        seeds, numbers = np.array([(each.seed, each.stage) for each in kept], int).reshape(-1, 2).T
        self._seen = self._rows(positions.of([each.point for each in kept]), seeds, numbers)
        values = np.array([each.value for each in kept]) - self._seen.prior_means
        self.has_results = bool(kept)
        self._assume(self._most_probable(values))
        self._factor = np.linalg.cholesky(self._covariance(self._seen, self._seen))
        self._whitened = solve_triangular(self._factor, values, lower=True)
        tried = self._finals(np.unique(self._seen.positions, axis=0))
        means = tried.prior_means + self._explained(tried).T @ self._whitened
        self._leaders = self._finals(tried.positions[np.argsort(-means)[:LEADERS]])

    def predict(self, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each point's final score, in points above the leaders' mean.

        Only such differences are known, since a seed or the held-out images can move all scores alike.
        """
        finals, leaders = self._finals(self.positions.of(points)), self._leaders
        if not self.has_results:
            return self._error * finals.prior_means, np.full(len(points), self._error * VARIANCES[0] ** 0.5)
        explained = self._explained(finals) - self._explained(leaders).mean(1, keepdims=True)
        prior = self._variances[:2].sum() + finals.prior_means**2 - 2 * self._covariance(finals, leaders).mean(1)
        variances = prior + self._covariance(leaders, leaders).mean() - np.square(explained).sum(0)
        means = finals.prior_means - leaders.prior_means.mean() + explained.T @ self._whitened
        # Rounded, so that the last bits of the arithmetic do not choose among equals.
        return np.round(self._error * means, 4), np.round(self._error * abs(variances) ** 0.5, 4)

    def _rows(self, positions: np.ndarray, seeds: np.ndarray, stages: np.ndarray) -> _Rows:
        return _Rows(positions, -COST_OF_A_CHANGE * self.positions.changes(positions), seeds, stages)

    def _finals(self, positions: np.ndarray) -> _Rows:
        return self._rows(positions, np.full(len(positions), _NO_SEED), np.full(len(positions), self._last_stage))

    def _explained(self, rows: _Rows) -> np.ndarray:
        return solve_triangular(self._factor, self._covariance(self._seen, rows), lower=True)

    def _assume(self, logarithms: np.ndarray) -> None:
        self._variances, self._relevances = np.split(np.exp(logarithms), [len(VARIANCES)])

    def _covariance(self, first: _Rows, second: _Rows) -> np.ndarray:
        return np.sum(self._parts(first, second)[0], 0)

    def _parts(self, first: _Rows, second: _Rows) -> tuple[list[np.ndarray], np.ndarray]:
        """The covariance's term for each variance and one for the rest, and the distances between the points."""
        scale = np.sqrt(self._relevances[self.positions.setting_of_column])
        distance = cdist(first.positions * scale, second.positions * scale)
        similarity = (1 + distance) * np.exp(-distance)  # Matérn 3/2, which allows the ridges that loss weights make
        apart = np.abs(first.stages[:, None] - second.stages)
        are_runs = (first.seeds[:, None] != _NO_SEED) & (second.seeds != _NO_SEED)
        same_seed = are_runs & (first.seeds[:, None] == second.seeds)
        same_run = same_seed & (distance == 0)
        is_itself = np.eye(len(distance)) if first is second is self._seen else np.zeros_like(distance)
        shapes = (similarity, np.ldexp(similarity, -apart), same_run, is_itself)
        parts = [variance * shape for variance, shape in zip(self._variances, shapes, strict=True)]
        levels = LEVEL_VARIANCE * (are_runs & (apart == 0)) + same_seed
        return [*parts, levels + np.outer(first.prior_means, second.prior_means)], distance

    def _most_probable(self, values: np.ndarray) -> np.ndarray:
        """The logarithms of the variances and of each setting's relevance."""
        positions, settings = self._seen.positions, len(self.positions.space.dimensions)
        usual = np.log([*VARIANCES, *[TOTAL_RELEVANCE / settings] * settings])
        doubts = np.array([*VARIANCE_DOUBTS, *[RELEVANCE_DOUBT] * settings])

        def loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
            self._assume(logarithms)
            parts, distance = self._parts(self._seen, self._seen)
            factor = np.linalg.cholesky(np.sum(parts, 0))
            inverse = cho_solve((factor, True), np.eye(len(values)))
            weights, surprise = inverse @ values, (logarithms - usual) / doubts
            loss = values @ weights / 2 + np.log(factor.diagonal()).sum() + surprise @ surprise / 2
            by_entry = (inverse - np.outer(weights, weights)) / 2
            by_square = -by_entry * (parts[0] + parts[1]) / (2 + 2 * distance)
            by_column = 2 * (by_square.sum(1) @ positions**2 - (positions * (by_square @ positions)).sum(0))
            by_setting = np.bincount(self.positions.setting_of_column, by_column) * self._relevances
            return loss, np.array([*(np.vdot(by_entry, part) for part in parts[:-1]), *by_setting]) + surprise / doubts

        if len(values) == 0:
            return usual
        bounds = np.stack([usual - 4 * doubts, usual + 4 * doubts], 1)
        return minimize(loss_and_gradient, usual, jac=True, bounds=bounds, options={"maxiter": 25, "ftol": 1e-4}).x


def _relative(results: list[Result], error: float) -> list[Result]:
    """One stage's results around their mean, in standard errors. Of too many, mostly the better ones stay."""
    finite = [each.value for each in results if each.value > -np.inf]
    if not finite:
        return []
    results = sorted(results, key=lambda each: -each.value)
    if len(results) > MOST_RESULTS:
        skipped = np.linspace(0, 1, MOST_RESULTS) ** 3 * (len(results) - MOST_RESULTS)
        results = [results[place + round(more)] for place, more in enumerate(skipped)]
    failed = min(finite) - COMPRESSED_FROM * error
    shortfalls = np.array([max(finite) - max(failed, each.value) for each in results]) / error
    values = -COMPRESSED_FROM * np.arcsinh(shortfalls / COMPRESSED_FROM)
    return [each._replace(value=value) for each, value in zip(results, values - values.mean(), strict=True)]
