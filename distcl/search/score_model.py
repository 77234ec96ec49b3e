"""What a race believes about each candidate's score, from the runs so far, and which run would teach it most.

A run is measured in up to three stages, each giving its mean accuracy over some tasks. The model is a Gaussian
process: similar settings score alike, early stages foretell later ones, and each seed adds noise. How strongly each
of these holds is learnt from the search itself, by weighting samples from a prior with their likelihood.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr

from distcl.config.keys import Values
from distcl.hashing import generator
from distcl.metrics import Matrix, Objective, row_mean
from distcl.search.intervals import image_variance

STAGE_SHARES = (0.5, 0.7, 1)
LATEST_SHARE = 0.3
PRIOR_SAMPLES = 256
KEPT_SAMPLES = 16
DRAWS = 2000
COMPRESSED_FROM = 4
"""Scores more standard errors than this below the best count less, so that a collapse does not drown the rest."""


class Stage(NamedTuple):
    """One part of one run. All three count from 0."""

    candidate: int
    seed: int
    number: int


def stage_ends(tasks: int) -> list[int]:
    """The task at which each stage ends. Task 1 is often the same for all candidates, so no stage ends there."""
    return sorted({min(tasks, max(2, round(share * tasks))) for share in STAGE_SHARES})


def stage_accuracies(matrix: Matrix, ends: list[int], objective: Objective) -> list[float]:
    """For each stage that a run has finished, a mean over its tasks, which is steadier than any one of them."""
    accuracies = []
    for start, end in zip([min(1, ends[0] - 1), *ends], ends, strict=False):
        if end <= len(matrix):
            if objective == "final":  # the later a task, the more it says about the end
                start = max(start, end - max(1, round(LATEST_SHARE * ends[-1])))
            weights = [place**2 for place in range(1, end - start + 1)] if objective == "final" else None
            accuracies.append(fmean([row_mean(row) for row in matrix[start:end]], weights))
    return accuracies


class _Assumptions(NamedTuple):
    """One sample from the prior."""

    lengths: np.ndarray
    """For each setting, the share of its range over which scores stay alike."""
    signal: float
    roughness: float
    """The share of the signal's variance that neighbouring settings do not share."""
    persistence: float
    """The signal's correlation from one stage to the next."""
    noise: float
    noise_persistence: float


class Belief:
    """A normal distribution over the candidates' scores, followed by the results of some stages not yet run."""

    def __init__(
        self, mean: np.ndarray, covariance: np.ndarray, ahead: Sequence[Stage], contenders: Sequence[int]
    ) -> None:
        self._count = len(mean) - len(ahead)
        self.means, self._covariance = mean[: self._count], covariance
        self._candidates = np.array([stage.candidate for stage in ahead], int)
        *_, self._second, self._first = sorted([*mean[contenders], mean[contenders].min()])
        among = covariance[np.ix_(contenders, contenders)]
        factor = np.linalg.cholesky(among + 1e-9 * np.trace(among) * np.eye(len(contenders)))
        draws = mean[contenders] + generator("race").standard_normal((DRAWS, len(contenders))) @ factor.T
        self.expected_regret = float(draws.max(1).mean() - draws.mean(0).max())
        """The points by which the best candidate is expected to beat the one with the highest mean."""

    def values(self) -> np.ndarray:
        """For each stage, its candidate's expected improvement on the best rival, times the share that it reveals."""
        candidates, stages = self._candidates, self._count + np.arange(len(self._candidates))
        variances, means = np.maximum(self._covariance.diagonal(), 1e-12), self.means[candidates]
        deviations = np.sqrt(variances[candidates])
        leads = (means - np.where(means == self._first, self._second, self._first)) / deviations
        improvement = deviations * (leads * ndtr(leads) + np.exp(-(leads**2) / 2) / np.sqrt(2 * np.pi))
        return improvement * self._covariance[candidates, stages] ** 2 / (variances[candidates] * variances[stages])

    def assume_run(self, stage: int) -> None:
        """What a result will remove of the uncertainty is known before the result is."""
        column = self._covariance[:, self._count + stage].copy()
        self._covariance -= np.outer(column, column / column[self._count + stage])


class ScoreModel:
    def __init__(self, settings: Sequence[Values], tasks: int, objective: Objective, images: float) -> None:
        """`settings` has all values of each candidate."""
        self.count, self.ends, self.images = len(settings), stage_ends(tasks), images
        self._distances = _distances(settings)
        lengths = np.diff([0, *self.ends])
        self._weights = lengths / tasks if objective == "average" else np.eye(len(lengths))[-1]

    def belief(self, results: Mapping[Stage, float], ahead: Sequence[Stage], contenders: Sequence[int]) -> Belief:
        """Its means are points above or below a level that all candidates share."""
        seen = np.array(list(results), int).reshape(-1, 3)
        accuracy = np.array(list(results.values()))
        error = float(np.sqrt(image_variance(fmean(accuracy) if results else 50, self.images)))
        values = _relative(accuracy, seen[:, 2], COMPRESSED_FROM * error) / error
        weights, samples = self._likeliest(seen, values)
        future = np.array(ahead, int).reshape(-1, 3)
        means, covariance = [], np.zeros((self.count + len(ahead),) * 2)
        for weight, sample in zip(weights, samples, strict=True):
            mean, each = self._posterior(sample, seen, values, future)
            means.append(mean)
            covariance += weight * each
        mean = weights @ np.array(means)
        spread = np.array(means) - mean
        return Belief(error * mean, error**2 * (covariance + spread.T * weights @ spread), ahead, contenders)

    def _likeliest(self, seen: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, list[_Assumptions]]:
        # Many results make each sample dear, and make the prior matter less.
        count = int(np.clip(PRIOR_SAMPLES * (150 / max(1, len(seen))) ** 2, KEPT_SAMPLES, PRIOR_SAMPLES))
        rng = generator("prior")
        samples = [_sample(rng, len(self._distances)) for _ in range(count)]
        fits = np.zeros(count)
        for index, sample in enumerate(samples if len(seen) else []):
            factor = np.linalg.cholesky(self._kernel(sample, self._similarity(sample), seen, seen))
            whitened = solve_triangular(factor, values, lower=True)
            fits[index] = -whitened @ whitened / 2 - np.log(factor.diagonal()).sum()
        # Evenly spaced quantiles of the weights stand for all the samples.
        cumulative = np.cumsum(np.exp(fits - fits.max()))
        chosen = np.searchsorted(cumulative, cumulative[-1] * (np.arange(KEPT_SAMPLES) + 0.5) / KEPT_SAMPLES)
        kept, repeats = np.unique(chosen, return_counts=True)
        return repeats / KEPT_SAMPLES, [samples[index] for index in kept]

    def _posterior(
        self, sample: _Assumptions, seen: np.ndarray, values: np.ndarray, future: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        similarity, stages = self._similarity(sample), np.arange(len(self.ends))
        over_stages = sample.persistence ** np.abs(stages[:, None] - stages)
        with_score = over_stages @ self._weights

        def scores_with(others: np.ndarray) -> np.ndarray:
            return similarity[:, others[:, 0]] * with_score[others[:, 2]]

        prior = np.block(
            [
                [similarity * (self._weights @ with_score), scores_with(future)],
                [scores_with(future).T, self._kernel(sample, similarity, future, future)],
            ]
        )
        if len(seen) == 0:
            return np.zeros(len(prior)), prior
        factor = np.linalg.cholesky(self._kernel(sample, similarity, seen, seen))
        cross = np.hstack([scores_with(seen).T, self._kernel(sample, similarity, seen, future)])
        cross = solve_triangular(factor, cross, lower=True)
        return cross.T @ solve_triangular(factor, values, lower=True), prior - cross.T @ cross

    def _similarity(self, sample: _Assumptions) -> np.ndarray:
        apart = np.sqrt(np.tensordot(3 / sample.lengths**2, self._distances, 1))
        smooth = (1 + apart) * np.exp(-apart)  # Matérn 3/2, which allows the narrow ridges that loss weights make
        return sample.signal**2 * ((1 - sample.roughness) * smooth + sample.roughness * np.eye(self.count))

    @staticmethod
    def _kernel(sample: _Assumptions, similarity: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        same_candidate, same_seed = (first[:, None, column] == second[:, column] for column in (0, 1))
        apart, gaps = np.abs(first[:, None, 2] - second[:, 2]), np.arange(len(STAGE_SHARES))
        signal = similarity[np.ix_(first[:, 0], second[:, 0])] * (sample.persistence**gaps)[apart]
        # A seed moves all its runs, and each run on its own. A stage's level is unknown.
        noise = sample.noise**2 * same_seed * (1 + same_candidate) * (sample.noise_persistence**gaps)[apart]
        return signal + noise + 10 * (sample.signal**2 + sample.noise**2) * (apart == 0)


def _sample(rng: np.random.Generator, settings: int) -> _Assumptions:
    """Sizes are in standard errors of a score. They were chosen on replays of LVT's grids and on made-up ones."""
    return _Assumptions(
        lengths=rng.lognormal(np.log(0.6), 0.7, settings),
        signal=rng.lognormal(np.log(1.3), 0.7),
        roughness=rng.uniform(0.01, 0.15),
        persistence=rng.uniform(0.7, 0.95),
        noise=rng.lognormal(np.log(0.4), 0.3),
        noise_persistence=rng.uniform(0.1, 0.5),
    )


def _relative(accuracy: np.ndarray, stages: np.ndarray, scale: float) -> np.ndarray:
    """Each accuracy against the others of its stage, with large shortfalls compressed."""
    values = np.zeros(len(accuracy))
    for stage in np.unique(stages):
        here = stages == stage
        compressed = -scale * np.arcsinh((accuracy[here].max() - accuracy[here]) / scale)
        values[here] = compressed - compressed.mean()
    return values


def _distances(settings: Sequence[Values]) -> np.ndarray:
    """For each setting that varies, the squared distances between candidates, from 0 to 1.

    Numbers count by their rank, which suits linear and logarithmic spacing alike.
    """
    found = []
    for key in settings[0]:
        column = [each[key] for each in settings]
        is_numeric = all(isinstance(value, int | float) for value in column)
        ranks = np.unique(np.array(column if is_numeric else list(map(str, column))), return_inverse=True)[1]
        if ranks.max() > 0:
            apart = (ranks[:, None] - ranks) / ranks.max()
            found.append(apart**2 if is_numeric else apart != 0)
    return np.array(found, float).reshape(-1, len(settings), len(settings))
