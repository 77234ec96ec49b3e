"""What to expect of each point's final score, from the runs so far.

The model is a Gaussian process, in which similar settings score alike. Their effect has two parts. How well a task is
learnt shows from the first stage on. How much is forgotten hardly shows at first, and grows with every task. How far
each setting matters to each part, and how large the parts and the noise are, is fitted to the search's own results.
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
VARIANCES = (5, 1, 3, 0.4, 0.2, 0.25)
"""Before any result, in squared standard errors of a score: of learning, of its change from stage to stage, of
forgetting, and of the luck of a first task's weights, of a whole run and of one stage."""
VARIANCE_DOUBTS = (1.5, 1, 1, 0.7, 0.7, 0.7)
RELEVANCE_DOUBT = 1.2
"""How far the fit may take each variance and each setting's relevance: standard deviations of their logarithms."""
TOTAL_RELEVANCE = 8
AGAINST_FORGETTING = ("method.", "memory.")
LEANING = 4
"""Those settings are expected to matter so many times as much to forgetting as the others, and the reverse."""
GROWTH = 0.7
"""Forgetting has shown by this power of the share of the later tasks that are done."""
COST_OF_A_CHANGE = 0.1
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
    def __init__(self, results: Sequence[Result], positions: Positions, ends: Sequence[int], error: float) -> None:
        """`ends` has the task at which each stage ends, and `error` is the standard error of a score."""
        self.positions, self._error, stages = positions, error, len(ends)
        self._growth = ((np.array(ends) - 1) / max(1, ends[-1] - 1)) ** GROWTH
        self._is_against_forgetting = np.array(
            [key.startswith(AGAINST_FORGETTING) for key in positions.space.dimensions]
        )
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
        prior = (
            self._variances[:3] @ [1, 1, self._growth[-1] ** 2]
            + finals.prior_means**2
            - 2 * self._covariance(finals, leaders).mean(1)
        )
        variances = prior + self._covariance(leaders, leaders).mean() - np.square(explained).sum(0)
        means = finals.prior_means - leaders.prior_means.mean() + explained.T @ self._whitened
        # Rounded, so that the last bits of the arithmetic do not choose among equals.
        return np.round(self._error * means, 4), np.round(self._error * abs(variances) ** 0.5, 4)

    def below_best(self, points: Sequence[Point]) -> np.ndarray:
        """Each point's expected final score less the best one's, with the compression of poor results undone."""
        means, unit = self.predict(points)[0], COMPRESSED_FROM * self._error
        return unit * np.sinh((means - means.max(initial=-np.inf)) / unit)

    def _rows(self, positions: np.ndarray, seeds: np.ndarray, stages: np.ndarray) -> _Rows:
        return _Rows(positions, -COST_OF_A_CHANGE * self.positions.changes(positions), seeds, stages)

    def _finals(self, positions: np.ndarray) -> _Rows:
        return self._rows(positions, np.full(len(positions), _NO_SEED), np.full(len(positions), len(self._growth) - 1))

    def _explained(self, rows: _Rows) -> np.ndarray:
        return solve_triangular(self._factor, self._covariance(self._seen, rows), lower=True)

    def _assume(self, logarithms: np.ndarray) -> None:
        self._variances, relevances = np.split(np.exp(logarithms), [len(VARIANCES)])
        self._relevances = relevances.reshape(2, -1)

    def _covariance(self, first: _Rows, second: _Rows) -> np.ndarray:
        factors, rest = self._fixed_factors(first, second)
        return rest + sum(self._terms(factors, self._distances(first, second)))

    def _fixed_factors(self, first: _Rows, second: _Rows) -> tuple[list[np.ndarray], np.ndarray]:
        """What the fit cannot change: a factor for each variance, and the rest of the covariance."""
        apart = np.abs(first.stages[:, None] - second.stages)
        factors = [np.ones(1), 0.5**apart, np.outer(self._growth[first.stages], self._growth[second.stages])]
        rest = np.outer(first.prior_means, second.prior_means)
        if first is second is self._seen:  # only runs have luck and levels
            same_seed = first.seeds[:, None] == second.seeds
            early = first.positions[:, ~self._is_against_forgetting[self.positions.setting_of_column]]
            factors += [same_seed & (cdist(each, each) == 0) for each in (early, first.positions)]
            return [*factors, np.eye(len(apart))], rest + LEVEL_VARIANCE * (apart == 0) + same_seed
        return factors, rest

    def _distances(self, first: _Rows, second: _Rows) -> list[np.ndarray]:
        """For learning and for forgetting."""
        scales = np.sqrt(self._relevances[:, self.positions.setting_of_column])
        return [cdist(first.positions * scale, second.positions * scale) for scale in scales]

    def _terms(self, factors: list[np.ndarray], distances: list[np.ndarray]) -> list[np.ndarray]:
        # Matérn 3/2, which allows the narrow ridges that loss weights make.
        learning, forgetting = ((1 + distance) * np.exp(-distance) for distance in distances)
        similarities = (learning, learning, forgetting, 1, 1, 1)
        return [v * f * s for v, f, s in zip(self._variances, factors, similarities, strict=False)]

    def _most_probable(self, values: np.ndarray) -> np.ndarray:
        """The logarithms of the variances and of the relevances."""
        positions, (factors, rest) = self._seen.positions, self._fixed_factors(self._seen, self._seen)
        leanings = LEANING ** np.array([~self._is_against_forgetting, self._is_against_forgetting])
        usual = np.log([*VARIANCES, *(TOTAL_RELEVANCE * leanings / leanings.sum(1, keepdims=True)).flat])
        doubts = np.array([*VARIANCE_DOUBTS, *[RELEVANCE_DOUBT] * leanings.size])

        def loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
            self._assume(logarithms)
            terms = self._terms(factors, distances := self._distances(self._seen, self._seen))
            factor = np.linalg.cholesky(rest + sum(terms))
            inverse = cho_solve((factor, True), np.eye(len(values)))
            weights, surprise = inverse @ values, (logarithms - usual) / doubts
            loss = values @ weights / 2 + np.log(factor.diagonal()).sum() + surprise @ surprise / 2
            by_entry = (inverse - np.outer(weights, weights)) / 2
            gradient = [np.vdot(by_entry, term) for term in terms]
            for part, distance, relevances in zip(
                (terms[0] + terms[1], terms[2]), distances, self._relevances, strict=True
            ):
                by_square = -by_entry * part / (1 + distance)
                by_column = by_square.sum(1) @ positions**2 - (positions * (by_square @ positions)).sum(0)
                gradient += list(np.bincount(self.positions.setting_of_column, by_column) * relevances)
            return loss, gradient + surprise / doubts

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
