"""The race's model, against scores whose truth is known."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from distcl.search import score_model
from distcl.search.gain_shares import gain_shares
from distcl.search.positions import Positions
from distcl.search.score_model import MOST_RESULTS, Result, ScoreModel
from distcl.search.space import Range, Space

SPACE = Space({"rate": Range(0.001, 1, log=True), "kind": ["a", "b", "c"], "idle": [0, 1, 2, 4, 8]}, "test")
POSITIONS = Positions(SPACE, {"rate": 0.001, "kind": "a", "idle": 2})


def truth(point):
    return 2 * np.log10(point["rate"]) + 2 * (point["kind"] == "b")


def random_points(rng, count):
    return [
        {"rate": 10 ** rng.uniform(-3, 0), "kind": "abc"[rng.integers(3)], "idle": 2 ** int(rng.integers(4))}
        for _ in range(count)
    ]


def fitted(rng, count, stages=1):
    results = [Result(each, 0, 0, truth(each) + rng.normal(0, 0.5)) for each in random_points(rng, count)]
    return ScoreModel(results, POSITIONS, [2, 5, 10][-stages:], error=1)


def test_a_number_counts_by_its_rank_or_its_share_of_the_range_and_named_values_lie_equally_far_apart():
    start, other = POSITIONS.of([{}, {"rate": 0.1, "kind": "c", "idle": 8}])
    assert np.sum((other - start) ** 2) == pytest.approx((2 / 3) ** 2 + 0.5**2 + 0.5**2)
    assert POSITIONS.changes(np.stack([start, other])).tolist() == [0, 3]


@pytest.mark.parametrize("count", [40, 3 * MOST_RESULTS])
def test_early_stages_foretell_points_that_were_never_tried(count):
    rng = np.random.default_rng(0)
    model, points = fitted(rng, count, stages=3), random_points(rng, 50)
    assert np.corrcoef(model.predict(points)[0], list(map(truth, points)))[0, 1] > 0.9


def test_a_later_stage_overrules_an_earlier_one():
    early, late = {"rate": 1, "kind": "b"}, {"rate": 0.01, "kind": "c"}
    results = [Result(early, 0, 0, 53), Result(late, 0, 0, 50)]
    assert np.diff(ScoreModel(results, POSITIONS, [2, 10], 1).predict([early, late])[0]) < 0
    results += [Result(early, 0, 1, 30), Result(late, 0, 1, 33)]
    assert np.diff(ScoreModel(results, POSITIONS, [2, 10], 1).predict([early, late])[0]) > 0


def test_the_neighbours_of_a_failed_run_are_expected_to_do_badly():
    results = [Result({"rate": rate}, 0, 0, value) for rate, value in ((0.002, 50), (0.03, 50), (1, -np.inf))]
    low, high = ScoreModel(results, POSITIONS, [10], 1).predict([{"rate": 0.005}, {"rate": 0.7}])[0]
    assert low > high + 1


def test_the_fit_has_the_gradient_of_its_loss(monkeypatch):
    minimize, checked = score_model.minimize, []

    def checking(function, start, **options):
        checked.append((function(start)[1], approx_fprime(start, lambda each: function(each)[0], 1e-6)))
        return minimize(function, start, **options)

    monkeypatch.setattr(score_model, "minimize", checking)
    points = random_points(rng := np.random.default_rng(1), 8)
    results = [Result(each, *run, rng.normal()) for each in points for run in ((0, 0), (0, 1), (1, 0))]
    ScoreModel(results, POSITIONS, [2, 10], 1)
    assert checked[0][0] == pytest.approx(checked[0][1], abs=1e-3)


def test_a_gain_is_shared_out_by_what_each_change_adds():
    shares = gain_shares(fitted(np.random.default_rng(2), 100), {"rate": 1, "kind": "b", "idle": 8})
    assert shares == pytest.approx({"rate": 0.75, "kind": 0.25, "idle": 0}, abs=0.1)
    assert gain_shares(fitted(np.random.default_rng(2), 10), {}) == {}


def test_a_weight_that_does_nothing_in_the_first_stage_may_still_matter_in_the_last():
    positions = Positions(Space({"method.beta": [0, 1], "train.lr": [1, 2]}, "test"), {"method.beta": 0, "train.lr": 1})
    points = [{}, {"method.beta": 1}, {"train.lr": 2}]
    model = ScoreModel([Result(each, 0, 0, 50) for each in points], positions, [2, 10], 1)
    _, weight, rate = model.predict(points)[1]
    assert weight > rate
