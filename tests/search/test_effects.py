import itertools

import numpy as np
import pytest

from distcl.search.effects import effects
from distcl.search.summary import TrialResult

GRID = [dict(zip("abc", values, strict=True)) for values in itertools.product((0, 1), (0, 1, 2), "xy")]


def found(points, score, loss=lambda point: 0.5):
    trials = [
        TrialResult(0, point, "complete", score(point), 1, [], [], None, [], loss=loss(point)) for point in points
    ]
    return {effect.key: (effect.finding, effect.importance) for effect in effects(trials, points[0])}


def test_importance_is_a_settings_share_of_the_variance():
    def score(point):  # variances of 9/4, 2/3 and 1/10,000, the last with no overall effect of any one setting
        return 3.0 * point["a"] + point["b"] + 0.01 * (-1) ** (point["a"] + (point["c"] == "x"))

    total = 9 / 4 + 2 / 3 + 1e-4
    assert found(GRID, score) == {
        "a": ("matters", pytest.approx(9 / 4 / total)),
        "b": ("matters", pytest.approx(2 / 3 / total)),
        "c": ("no effect", None),
    }


def test_four_trials_support_no_importance():
    points = [{"a": a, "b": b} for a in (0, 1) for b in (0, 1)]
    assert set(found(points, lambda point: 9.0 * point["a"] + point["b"]).values()) == {("untested", None)}


def test_a_setting_that_changes_nothing_is_inert_and_its_repeats_are_not_evidence():
    findings = found(GRID, lambda point: 3.0 * point["a"] + point["b"] ** 2)
    assert findings == {"a": ("untested", None), "b": ("untested", None), "c": ("inert", None)}


def test_equal_accuracies_from_different_trainings_do_not_make_a_setting_inert():
    for loss in (lambda point: ord(point["c"]), lambda point: None):
        assert found(GRID, lambda point: 99.0, loss)["c"][0] != "inert"


def test_noise_alone_gives_an_importance_in_about_one_search_of_twenty():
    rng = np.random.default_rng(0)
    alarms = [any(size for _, size in found(GRID, lambda point: rng.normal()).values()) for _ in range(400)]
    assert 0.02 < np.mean(alarms) < 0.075
