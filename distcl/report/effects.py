"""What each searched setting did to the score."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from distcl.config.abbreviation import short_value
from distcl.json_types import Json, Values
from distcl.report.trials import searched_keys
from distcl.search.results import StudyResult

MOST_GROUPS = 8
RANGE_GROUPS = 4


@dataclass(frozen=True)
class Effect:
    key: str
    scores: dict[str, list[float]]
    """The complete trials' scores at each value, or in each quarter of a range."""
    importance: float
    """The share of the scores' variance that lies between those groups. On a whole grid, its ANOVA main effect."""


def effects(study: StudyResult, base: Values) -> list[Effect]:
    trials = study.ranking()
    scores = [trial.score or 0 for trial in trials]
    total = float(np.var(scores)) * len(scores) if scores else 0
    found = []
    for key in searched_keys(study):
        groups = _grouped([trial.params.get(key, base[key]) for trial in trials], scores)
        if len(groups) > 1:
            between = sum(len(group) * (fmean(group) - fmean(scores)) ** 2 for group in groups.values())
            found.append(Effect(key, groups, between / total if total > 1e-9 else 0))
    return sorted(found, key=lambda effect: -effect.importance)


def _grouped(values: list[Json], scores: list[float]) -> dict[str, list[float]]:
    numeric = all(isinstance(value, int | float) for value in values)
    pairs = sorted(zip(values, scores, strict=True), key=lambda pair: (pair[0], "") if numeric else (0, str(pair[0])))
    distinct = len(set(map(str, values)))
    if numeric and len(pairs) >= RANGE_GROUPS and (distinct > MOST_GROUPS or distinct == len(pairs)):
        parts = np.array_split(np.array(pairs, float), min(RANGE_GROUPS, len(pairs) // 2))
        return {f"{part[0, 0]:.3g}–{part[-1, 0]:.3g}": part[:, 1].tolist() for part in parts}
    groups: dict[str, list[float]] = {}
    for value, score in pairs:
        groups.setdefault(short_value(value), []).append(score)
    return groups
