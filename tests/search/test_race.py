"""--budget."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.metrics import Scores
from distcl.search.stages import stage_ends, standing
from distcl.training.evaluation import class_logits
from distcl.workflows.request import Request
from distcl.workflows.tuning import SearchFailedError
from helpers import CPU, SMOKE, cli, experiments, interrupt_when, learn_tasks, resolved, search
from simulation import TEN_TASKS, NoisyScores, SimulatedWorkers, simulate

GRID = {"method.alpha": [0.25, 0.5, 1, 2], "method.beta": [0.5, 1, 2, 4], "method.r0": [0.3, 1]}
LARGE = {f"method.{name}": {"low": 0.05, "high": 20, "log": True} for name in ("alpha", "beta", "gamma", "r0")}
LARGE["method.r_decay"] = [0, 0.5, 1]


def peaked(values):
    return 40 - 2 * math.log2(values["method.alpha"] / 0.5) ** 2 - math.log2(values["method.beta"] / 2) ** 2


def race(budget, out="study", truth=peaked, space=GRID, workers=1, salt=0, **options):
    simulated = SimulatedWorkers(NoisyScores(truth, salt), workers)
    return simulate(simulated, space, out, budget=budget, verdict=False, **options)


def test_stages_skip_the_shared_first_task_unless_it_is_the_only_one():
    assert [stage_ends(tasks) for tasks in (1, 2, 3, 10, 20)] == [[1], [2], [2, 3], [2, 5, 10], [4, 10, 20]]


def test_a_runs_standing_is_half_accuracy_and_half_log_loss_and_counts_less_when_early():
    scores = Scores([[90], [70, 80]], history=[{"log_loss": 0.4}, {"log_loss": 1}])
    assert standing(scores, 2, 2, "final", with_log_loss=True) == (75 - 25) / 2
    assert standing(scores, 2, 2, "average", with_log_loss=True) == ((90 - 10) / 2 + (75 - 25) / 2) / 2
    assert standing(scores, 2, 16, "final", with_log_loss=False) == pytest.approx(75 / 2)


@pytest.mark.parametrize("budget", [10, 17, 40, pytest.param(75, marks=pytest.mark.exhaustive)])
def test_it_ends_within_its_budget_with_a_complete_winner(budget):
    result = race(budget)
    assert budget - 10 < result.tasks_trained <= budget
    assert (result.best.tasks, result.waiting) == (10, 0)
    assert {trial.state for trial in result.trials} <= {"complete", "pruned"}
    assert result.best.estimate == max(trial.estimate for trial in result.ranking())


@pytest.mark.parametrize("salt", [0, *(pytest.param(salt, marks=pytest.mark.exhaustive) for salt in (1, 2))])
def test_no_task_is_trained_twice_though_later_seeds_share_tasks_too(salt):
    race(200, truth=lambda values: 40, space={"method.alpha": [1, 2], "method.r_decay": [0.2, 0.5]}, salt=salt)
    names = [path.stem for path in Path("study/scores").iterdir()]
    assert 100 < len(names) == len({name.partition(".")[0] for name in names})


@pytest.mark.slow
def test_a_third_of_the_grid_finds_better_settings_than_as_many_whole_trials_do():
    shared, regrets = Experiments(), {"budget": [], "trials": []}
    for salt in range(5):
        for option, amount in (("budget", 91), ("trials", 10)):
            workers = SimulatedWorkers(NoisyScores(peaked, salt))
            space = {key: np.random.default_rng(salt).permutation(values).tolist() for key, values in GRID.items()}
            result = simulate(workers, space, f"{option}{salt}", None, shared, verdict=False, **{option: amount})
            regrets[option].append(40 - peaked(result.best.params))
    assert np.mean(regrets["budget"]) < min(0.5, np.mean(regrets["trials"]))


def test_seeds_go_to_the_close_finalists_alone():
    def two_good(values):
        return 40 - 15 * (values["method.alpha"] > 0.5)

    result = race(130, truth=two_good, space={"method.alpha": [0.25, 0.5, 1, 2, 4, 8]})
    raced = {trial.params["method.alpha"]: len(trial.seed_scores) for trial in result.trials if trial.seed_scores}
    assert raced.keys() == {0.25, 0.5}
    assert min(raced.values()) >= 2


def test_it_stops_once_the_answer_is_clear():
    result = race(500, truth=lambda values: 10 * values["method.alpha"], space={"method.alpha": [1, 2, 3, 4]})
    assert (result.best.params, result.tasks_trained < 100) == ({"method.alpha": 4}, True)


def test_estimates_stay_near_the_scores_when_one_point_is_far_ahead():
    result = race(60, truth=lambda values: 85 if values["method.alpha"] == 2 else 45, space={"method.alpha": [1, 2]})
    assert result.best.estimate == pytest.approx(85, abs=4)


def test_the_training_spent_by_each_trials_end_follows_the_plan():
    grid = race(None, "grid", space={"method.alpha": [1, 2, 4]}, workers=3)
    assert [trial.spent for trial in grid.trials] == [10, 19, 28]
    one, many = ([trial.spent for trial in race(90, str(count), workers=count).ranking()] for count in (1, 5))
    assert one == many
    assert 10 < min(one) < max(one) <= 90


@pytest.mark.parametrize("space", [GRID, LARGE], ids=["listed", "large"])
def test_it_ends_alike_at_any_concurrency_and_after_interruptions_and_a_larger_budget_goes_on(space):
    expected = race(60, "unbroken", space=space)
    assert race(60, "parallel", space=space, workers=5).trials == expected.trials
    for trained in (5, 3, 1, 20):
        with pytest.raises(KeyboardInterrupt):
            workers = SimulatedWorkers(NoisyScores(peaked), 3)
            watch = interrupt_when(lambda planner: workers.trained >= trained)  # noqa: B023
            simulate(workers, space, watch=watch, budget=60, verdict=False)
    resumed = race(60, space=space)
    assert (resumed.trials, resumed.tasks_trained) == (expected.trials, expected.tasks_trained)
    assert race(60, space=space) == resumed
    Path("study/journal.log").unlink()
    assert race(60, space=space) == resumed
    assert 60 < race(80, space=space).tasks_trained <= 80


def test_it_combines_changes_that_no_first_draw_has_together_and_says_which_made_the_gain():
    def truth(values):
        alpha, beta, r0 = (math.log(values[f"method.{name}"]) for name in ("alpha", "beta", "r0"))
        return 40 - 3 * abs(alpha - math.log(8)) - 2 * abs(beta - math.log(2)) - 2 * abs(r0 - math.log(0.2))

    many_images = as_layer(TEN_TASKS | {"scenario.validation": 0.8}, "test")  # as the simulation's noise has them
    result = race(200, truth=truth, space=LARGE, request=Request("digits", preset="smoke", assignments=many_images))
    assert (result.trials[0].params["method.alpha"], truth(result.reference.params) < 28) == (1, True)
    assert truth(result.best.params) > 37
    shares = result.gain_shares
    assert (next(iter(shares)), sum(shares.values())) == ("method.alpha", pytest.approx(1, abs=0.01))
    assert abs(shares.get("method.gamma", 0)) < 0.1
    assert cli("report", "study").status == 0
    assert f"<td>{round(100 * shares['method.alpha'])}%</td>" in Path("study/report.html").read_text()


def test_workers_do_not_wait_for_each_other():
    workers = SimulatedWorkers(NoisyScores(peaked), 8, task_seconds=1e6)
    simulate(workers, LARGE, budget=300, verdict=False)
    assert (workers.busy_share() > 0.8, workers.trained <= 300) == (True, True)


def test_failures_that_do_not_recur_are_tried_again_within_the_budget():
    Path("flaky.py").write_text(
        "import distcl, os\n"
        "class Flaky(distcl.Method):\n"
        "    def loss(self, task, batch):\n"
        "        assert not os.path.exists('broken')\n"
        "        return super().loss(task, batch)\n"
    )
    Path("broken").touch()
    space = {"train.lr": [0.01, 0.02, 0.05, 0.1]}
    with pytest.raises(SearchFailedError, match="AssertionError"):
        search(space, method="flaky.py", budget=6)
    Path("broken").unlink()
    result = search(space, method="flaky.py", budget=6)
    assert (result.best.tasks, result.tasks_trained <= 6) == (3, True)


def test_a_trials_log_loss_is_the_least_that_any_temperature_gives():
    case = experiments().for_search(resolved(scenario__validation=0.5, train__epochs=5))
    state, rows = learn_tasks(case), case.stream.scored_rows()
    logits = class_logits(state.restore(case.config), case.stream, rows, case.stream.output_classes, CPU).numpy()
    true = np.arange(len(rows)), case.stream.scored_labels[rows]
    losses = [-log_softmax(logits / each, 1)[true].mean() for each in np.geomspace(0.01, 100, 200)]
    assert state.scores.history[-1]["log_loss"] == pytest.approx(min(losses), abs=0.01)


def test_a_raced_grid_can_be_finished_whole():
    space = {"method.alpha": GRID["method.alpha"]}
    assert "pruned" in {trial.state for trial in race(25, space=space).trials}
    whole = simulate(SimulatedWorkers(NoisyScores(peaked)), space, verdict=False)
    assert ([(trial.state, trial.estimate) for trial in whole.trials], whole.tasks_trained) == (
        [("complete", None)] * 4,
        1 + 4 * 9,
    )


def test_it_samples_ranges():
    space = {"method.alpha": {"low": 0.05, "high": 8, "log": True}, "method.beta": 2}
    assert 0.25 < race(80, space=space, trials=60).best.params["method.alpha"] < 1


def test_real_trials_score_as_in_an_exhaustive_search_and_a_diverging_one_drops_out():
    space, settings = {"train.lr": [0.03, 0.1, 1e30]}, {"train.clip": 0}
    raced, whole = search(space, settings=settings, budget=9), search(space, "whole", settings=settings)
    assert [trial.matrix for trial in whole.trials if trial.params == raced.best.params] == [raced.best.matrix]
    assert (raced.tasks_trained <= 9, [trial.state for trial in raced.trials].count("failed")) == (True, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--budget 8x", "such as 8h"),
        ("--budget 0h", "such as 8h"),
        ("--budget nanh", "such as 8h"),
        ("--budget 1.5", "such as 8h"),
        ("--budget 2", "one trial takes 3"),
        ("--budget 20@0", "such as 20@0.98"),
        ("--budget=-20@-1", "such as 20@0.98"),
        ("--budget $20", "such as 20@0.98"),
        ("--budget 9 --sampler tpe", "chooses its own points"),
    ],
)
def test_bad_budgets_are_refused(words, message):
    outcome = cli("tune", *SMOKE, *words.split())
    assert (outcome.status, message in outcome.err) == (2, True)


def test_it_needs_trials_that_it_can_compare():
    with pytest.raises(InputError, match="changes what is scored"):
        search({"scenario.tasks": [2, 3]}, budget=9)
    with pytest.raises(InputError, match="cannot also search seed"):
        search({"seed": [2, 3]}, budget=9)
