"""What each searched setting did to the score, and whether the trials can show it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import fdtrc

from distcl.config.keys import Json, Values, short_value
from distcl.hashing import digest
from distcl.search.summary import TrialResult

MOST_GROUPS = 8
RANGE_GROUPS = 4
FEWEST_SPARE_TRIALS = 4
"""Beyond those that fitting the effects takes. With fewer, the noise is not known well enough for a test."""
FALSE_ALARMS = 0.05
"""How often noise alone makes any setting of a search seem to matter."""

Finding = Literal["matters", "no effect", "inert", "untested"]


@dataclass(frozen=True)
class Effect:
    key: str
    scores: dict[str, list[float]]
    """The complete trials' scores at each value, or in each quarter of a range."""
    finding: Finding
    """inert: it changed no result at all. no effect: none beyond the noise. untested: there are too few trials."""
    importance: float | None
    """If it matters, the share of the scores' variance that it explains and the other settings do not."""


def effects(trials: list[TrialResult], starting: Values) -> list[Effect]:
    """Of complete trials, most important first. `starting` has the starting value of each searched setting."""
    points = [starting | trial.params for trial in trials]
    groups = {key: _groups([point[key] for point in points]) for key in starting}
    groups = {key: each for key, each in groups.items() if len(set(each.values())) > 1}
    inert = [key for key in groups if _is_inert(key, points, trials)]
    # Trials with the same results are one training, and one piece of evidence.
    distinct = list({_outcome(trial): index for index, trial in enumerate(trials)}.values())
    tested = {key: [each[index] for index in distinct] for key, each in groups.items() if key not in inert}
    findings = _analyse(tested, np.array([trials[index].score for index in distinct], float))
    found = []
    for key, labels in groups.items():
        scores = defaultdict(list)
        for index, label in labels.items():
            scores[label].append(trials[index].score or 0)
        found.append(Effect(key, dict(scores), *findings.get(key, ("inert", None))))
    return sorted(found, key=lambda effect: -(effect.importance or 0))


def _outcome(trial: TrialResult) -> str:
    return digest(trial.matrix, trial.score, trial.loss)


def _is_inert(key: str, points: list[Values], trials: list[TrialResult]) -> bool:
    """Whether it was changed on its own, over all its values, and every such change left the results as they were."""
    if any(trial.loss is None for trial in trials):  # on easy data, different models often get the same accuracies
        return False
    results, values = defaultdict(set), defaultdict(set)
    for point, trial in zip(points, trials, strict=True):
        others = digest(point | {key: None})
        results[others].add(_outcome(trial))
        values[others].add(str(point[key]))
    if len(set().union(*results.values())) == 1:
        return True
    compared = set().union(*(each for each in values.values() if len(each) > 1))
    return compared == set().union(*values.values()) and all(len(each) == 1 for each in results.values())


def _analyse(labels: dict[str, list[str]], scores: np.ndarray) -> dict[str, tuple[Finding, float | None]]:
    """An analysis of variance: each setting's F-test, in a model in which the settings' effects add up."""
    columns = {key: np.array(each)[:, None] == np.unique(each) for key, each in labels.items()}

    def fit(without: str = "") -> tuple[float, int]:
        design = np.hstack([np.ones((len(scores), 1)), *(each for key, each in columns.items() if key != without)])
        weights, _, rank, _ = np.linalg.lstsq(design, scores, rcond=1e-9)
        return float(np.square(scores - design @ weights).sum()), int(rank)

    findings: dict[str, tuple[Finding, float | None]] = {}
    noise, rank = fit() if labels else (0, 0)
    for key in labels:
        (unexplained, lower_rank), spare = fit(without=key), len(scores) - rank
        explained, freedom = max(0, unexplained - noise), rank - lower_rank
        if spare < FEWEST_SPARE_TRIALS or freedom == 0:
            findings[key] = "untested", None
        elif fdtrc(freedom, spare, explained / freedom / max(noise / spare, 1e-9)) < FALSE_ALARMS / len(labels):
            findings[key] = "matters", explained / float(scores.var() * len(scores))
        else:
            findings[key] = "no effect", None
    return findings


def _groups(values: list[Json]) -> dict[int, str]:
    """The label of each value's group, by its index and in the order of the values."""
    numeric = all(isinstance(value, int | float) for value in values)
    order = sorted(range(len(values)), key=lambda index: (values[index], "") if numeric else (0, str(values[index])))
    distinct = len(set(map(str, values)))
    if numeric and len(values) >= RANGE_GROUPS and (distinct > MOST_GROUPS or distinct == len(values)):
        parts = np.array_split(order, min(RANGE_GROUPS, len(values) // 2))
        return {int(index): f"{values[part[0]]:.3g}–{values[part[-1]]:.3g}" for part in parts for index in part}
    return {index: short_value(values[index]) for index in order}
