"""The verdict: its statistics against values worked out by hand, its independence, and where it is stated."""

import math
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import yaml
from hypothesis import given
from hypothesis import strategies as st
from made_up import made_up_search

from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.scheduling import dispatcher
from distcl.search.intervals import effective_images, gain_interval, score_interval, tie_margin
from distcl.search.options import SearchOptions
from distcl.search.verdict import VerdictPlanner
from distcl.workflows.request import Request
from distcl.workflows.tuning import Tune
from helpers import SMOKE, carry_out, cli, experiments, interrupt_when, learn_tasks, resolved, search
from simulation import NoisyScores, SimulatedWorkers, simulate

ALPHAS = {"method.alpha": [0.25, 0.5, 2, 4]}
T_4 = 2.776  # from a table of Student's t with four degrees of freedom


def rising(values):
    return 40 + 4 * math.log2(values["method.alpha"])


def test_the_interval_is_students_over_the_pairs():
    gain, low, high = gain_interval([31, 42, 53, 24, 35], [30, 40, 50, 20, 30], 10_000, 1)
    assert (gain, low, high) == pytest.approx((3, 3 - T_4 * 0.5**0.5, 3 + T_4 * 0.5**0.5), abs=1e-3)


def test_pairs_that_agree_on_a_handful_of_images_prove_nothing():
    gain, low, _ = gain_interval([50 + 100 / 12] * 5, [50] * 5, 12, 1)  # one image of twelve, five times
    assert low == pytest.approx(gain - T_4 * 100 * math.sqrt(1 / 12 * 11 / 12 / 60), abs=1e-2)
    assert low < 0


def test_images_that_the_pairs_share_widen_the_interval():
    widths = [np.ptp(gain_interval([52, 54, 53], [50] * 3, 1000, share)[1:]) for share in (1, 1 / 3)]
    assert (widths[1] / widths[0]) ** 2 == pytest.approx(1 + 2 * (53 * 47 + 50 * 50) / 1000)


@given(st.integers(1, 2000), st.floats(0, 1))
def test_a_scores_interval_is_wilsons(images, share):
    right = round(share * images)
    expected = scipy.stats.binomtest(right, images).proportion_ci(method="wilson")
    assert score_interval(100 * right / images, images) == pytest.approx([100 * each for each in expected], abs=1e-6)


def test_uneven_tasks_and_average_accuracy_count_as_fewer_images():
    assert effective_images([100, 100], "final") == pytest.approx(200)
    assert effective_images([10, 190], "final") == pytest.approx(38)
    assert effective_images([100, 100], "average") == pytest.approx(160)  # weights of 3/4 and 1/4


def test_ties_go_by_the_seeds_where_there_are_enough_and_else_by_the_images():
    assert tie_margin([[1, 2, 3, 4, 5]], 50, 1000) == pytest.approx(T_4 * 2.5**0.5, abs=1e-3)
    assert tie_margin([[1, 2]], 50, 1250) == pytest.approx(1.96 * 2, abs=1e-3)


@given(st.integers(2, 140), st.sampled_from([0.1, 0.3, 0.8]), st.integers(1, 12))
def test_no_fold_scores_on_the_searchs_images_or_on_its_own_training_images(images, share, fold):
    def rows(fold):
        config = resolved(scenario__images_per_class=images, scenario__validation=share, scenario__fold=fold)
        task = experiments().for_search(config).stream.tasks[0]
        return set(task.train_rows), set(task.scored_rows)

    (pool, searched), (trained, scored) = rows(0), rows(fold)
    assert scored and scored <= pool and trained == (pool | searched) - scored
    if fold > 1 and fold * len(searched) <= len(pool):
        assert scored.isdisjoint(rows(fold - 1)[1])


def test_real_runs_give_the_verdict_and_do_not_count_as_trials():
    space, settings = {"method.r0": [0.1, 3]}, {"scenario.validation": 0.25}
    result = search(space, settings=settings, verdict=True, verdict_seeds=2)
    assert [(trial.params["method.r0"], trial.seed_scores) for trial in result.trials] == [(0.1, []), (3, [])]
    assert result.tasks_trained == 5

    def score(**values):
        return learn_tasks(experiments().for_search(resolved(**settings, **values))).scores.summary()["final_accuracy"]

    verdict = result.verdict
    assert (verdict.winner_scores[1], verdict.reference_scores[1], result.reference.score) == (
        score(**result.best.params, seed=1001, scenario__fold=2),
        score(seed=1001, scenario__fold=2),
        score(),
    )
    assert (verdict.tasks_trained, verdict.images) == (2 * (1 + 2 + 2) + 3, 2 * result.best.images)


def test_a_verdict_changes_no_trial():
    judged, plain = made_up_search(ALPHAS, verdict=True), made_up_search(ALPHAS, "plain")
    assert (judged.trials, judged.tasks_trained, plain.verdict) == (plain.trials, plain.tasks_trained, None)


def test_the_terminal_the_json_the_report_and_the_export_state_it():
    verdict = simulate(SimulatedWorkers(NoisyScores(rising)), ALPHAS).verdict
    assert verdict.shown and verdict.low < 8 < verdict.high
    assert verdict.statement.startswith(f"Trial 3 gains {verdict.gain:.2f} points")
    assert verdict.statement in cli("status", "study").out
    assert cli("status", "study", "--json").json["verdict"] == vars(verdict)
    assert cli("report", "study").status == cli("export", "study", "--top", 2, "-o", "best.yaml").status == 0
    page = Path("study/report.html").read_text()
    assert all(text in page for text in (verdict.statement, "<td>reference</td>", "95% interval", "140 held-out"))
    first, second = (yaml.safe_load(Path(name).read_text()) for name in ("best.yaml", "best-2.yaml"))
    assert (first["origin"]["verdict"]["low"], first["scenario"]["fold"], first["seed"]) == (verdict.low, 0, 0)
    assert "verdict" not in second["origin"]


def test_a_winner_that_is_worse_than_the_starting_settings_is_called_so():
    verdict = simulate(SimulatedWorkers(NoisyScores(rising)), {"method.alpha": [0.1, 0.2]}).verdict
    assert (verdict.shown, verdict.high < 0, "worse than the starting" in verdict.statement) == (False, True, True)


def test_a_winner_that_is_the_starting_settings_needs_no_extra_run():
    result = made_up_search({"method.alpha": [1]}, verdict=True)
    assert (result.verdict.gain, result.verdict.tasks_trained, result.reference.score) == (0, 0, result.best.score)


def test_a_setting_that_changed_nothing_is_named():
    verdict = search({"train.clip": [1e6, 2e6]}, verdict=True, verdict_seeds=2).verdict
    assert (verdict.tied, verdict.inert) == ([1], ["train.clip"])


def test_adding_pairs_until_a_gain_appears_is_wrong_in_at_most_one_case_of_twenty():
    bounds = {}
    for pairs in range(2, 101):  # the half-width for pairs whose differences have a deviation of 1
        sample = scipy.stats.zscore(np.arange(pairs), ddof=1)
        bounds[pairs] = 10 * gain_interval(50 + sample / 10, [50] * pairs, 10**9, 1)[2]
    gains, counts = np.random.default_rng(0).standard_normal((20_000, 100)), np.array(list(bounds))
    means = gains.cumsum(1)[:, 1:] / counts
    deviations = np.sqrt((np.square(gains).cumsum(1)[:, 1:] - counts * means**2) / (counts - 1))
    assert 0.03 < (means > deviations * list(bounds.values())).any(1).mean() < 0.05


@pytest.mark.slow
def test_picking_the_luckiest_of_equal_settings_is_rarely_called_a_gain():
    shared, space = Experiments(), {"method.alpha": [0.25, 0.5, 2, 3, 4, 5]}
    verdicts, apparent = [], []
    for salt in range(30):
        scores = NoisyScores(lambda values: 40, salt, of_settings_on_images=3)
        result = simulate(SimulatedWorkers(scores, stores=False), space, f"{salt}", None, shared, first_tasks=2)
        verdicts.append(result.verdict)
        apparent.append(result.best.score - result.reference.score)
    assert np.mean(apparent) > 3 > 1 > abs(np.mean([verdict.gain for verdict in verdicts]))
    assert sum(not verdict.low <= 0 <= verdict.high for verdict in verdicts) <= 3


def test_an_interrupted_verdict_resumes_and_a_wider_search_gets_a_new_one():
    def run(space, out="study", **options):
        workers = SimulatedWorkers(NoisyScores(rising))
        return simulate(workers, space, out, first_tasks=5, **options), workers.trained

    midway = interrupt_when(lambda planner: isinstance(planner, VerdictPlanner) and planner.runs[2].scores.tasks == 4)
    with pytest.raises(KeyboardInterrupt):
        run(ALPHAS, watch=midway)
    assert "no verdict yet" in cli("status", "study").out
    assert run(ALPHAS)[0].verdict == run(ALPHAS, "unbroken")[0].verdict
    assert run(ALPHAS)[1] == 0
    assert run({"method.alpha": [16]}, verdict=False)[0].verdict is None
    assert run({"method.alpha": [32]})[0].verdict.trial == 5


def test_starting_settings_that_diverge_give_no_figure():
    settings = {"train.clip": 0, "train.lr": 1e30}
    Path("start.yaml").write_text(yaml.safe_dump({"dataset": "digits", "preset": "smoke", **settings}))
    request = Request(config="start.yaml", out="study")
    result = carry_out(Tune(request, {"train.lr": [0.1]}, SearchOptions(verdict_seeds=2)))
    assert (result.verdict.gain, result.verdict.shown, result.reference.score) == (None, False, None)
    assert "(reference, fresh seed 1000). Training diverged" in result.verdict.statement


@pytest.mark.parametrize(("hours", "seeds"), [pytest.param(400, 5, marks=pytest.mark.slow), (220, 3), (40, 0)])
def test_a_budget_of_hours_pays_for_the_verdict_too(monkeypatch, hours, seeds):
    workers = SimulatedWorkers(NoisyScores(lambda values: 40))
    monkeypatch.setattr(dispatcher, "time", type("Clock", (), {"monotonic": lambda: 3600 * workers.trained}))
    space = {"method.alpha": [2 + index / 10 for index in range(40)]}
    result = simulate(workers, space, budget=f"{hours}h")
    assert result.device_hours == workers.trained <= hours
    assert len(result.verdict.seeds) >= seeds
    assert ("left too little" in result.verdict.statement) == (seeds == 0)


def test_options_that_contradict_the_verdict_are_refused():
    assert "cannot act with --no-verdict" in cli("tune", *SMOKE, "--no-verdict", "--verdict-seeds", 3).err
    with pytest.raises(InputError, match="takes --no-verdict"):
        search(ALPHAS, settings={"scenario.fold": 1}, verdict=True)
