"""What a search decides and records. cluster/test_executor.py runs the same under Ray."""

import csv
import io
from pathlib import Path
from unittest import mock

import pytest
import yaml
from made_up import made_up_search

from distcl.data.sources import source
from distcl.errors import InputError
from distcl.search.results import read_study
from distcl.search.study import Study
from distcl.store.folder import Folder
from distcl.workflows.tuning import SearchFailedError
from helpers import SMOKE, cli, dotted, experiments, interrupt_when, learn_tasks, resolved, search
from simulation import NoisyScores, SimulatedWorkers, simulate
from work_done import calls_made

GRID = {"method.alpha": [0.5, 1, 2], "method.r0": [0.1, 1], "method.gamma": [0, 10]}
EIGHT = {"method.alpha": [0.5, 2], "method.r0": [0.1, 1], "method.beta": [0.5, 2]}
FOUR = {"method.alpha": [0.5, 2], "method.r0": [0.1, 1]}
LONGER = dotted({"scenario__classes": 10, "scenario__images_per_class": 40, "scenario__validation": 0.5})


def states(out="study"):
    return list(Path(out, "states").iterdir())


@pytest.mark.parametrize(("space", "points"), [(FOUR, 4), pytest.param(GRID, 12, marks=pytest.mark.exhaustive)])
def test_a_grid_trains_task_1_once_and_scores_as_unshared_runs_do(space, points):
    settings = {"scenario.first_task": 3, "scenario.tasks": 3, "scenario.validation": 0.5}
    result = search(space, settings=settings)
    assert (len(result.trials), result.tasks_trained) == (points, 1 + points * 2)
    for trial in result.trials:
        assert trial.matrix == learn_tasks(experiments().for_search(resolved(**settings, **trial.params))).scores.matrix
    assert result.best.score == max(trial.score for trial in result.trials)
    assert len(states()) == 2  # task 1, for a wider grid, and the best trial's last


def test_points_that_differ_only_in_idle_settings_are_one_training():
    result = made_up_search({"method.beta": [0, 1], "method.temperature": [1, 2, 4], "method.r_decay": [0.5, 1]})
    assert ([trial.state for trial in result.trials], result.tasks_trained) == (["complete"] * 8, 1 + 4 + 2 * 4)


def test_stopped_within_its_second_trial_a_rerun_trains_nothing_twice():
    space = {"method.alpha": [0.5, 1, 2]}
    with pytest.raises(KeyboardInterrupt):
        search(space, watch=interrupt_when(lambda planner: planner.runs[1].scores.tasks == 2))
    stopped = read_study(Folder("study"))
    assert ([trial.state for trial in stopped.trials], stopped.waiting) == (["complete", "running"], 1)
    assert "1 unfinished" in cli("status", "study").out
    resumed, unbroken = search(space), search(space, "unbroken")
    assert (resumed.trials, resumed.tasks_trained) == (unbroken.trials, 1 + 3 * 2)


def test_a_widened_grid_trains_only_its_new_points():
    assert made_up_search({"method.alpha": [1, 2]}).tasks_trained == 5
    widened = made_up_search({"method.alpha": [1, 2, 3], "method.r0": [1, 0.5]})
    assert (len(widened.trials), widened.tasks_trained) == (6, 13)


def test_other_settings_on_the_same_out_are_refused_with_the_difference():
    made_up_search({"method.alpha": [1]})
    with pytest.raises(InputError, match=r"train.lr: 0.1 there, 0.2 now"):
        made_up_search({"method.alpha": [1]}, settings={"train.lr": 0.2})
    with pytest.raises(InputError, match="--objective: final there, average now"):
        made_up_search({"method.alpha": [1]}, objective="average")
    assert "holds a study, and this needs a run" in cli("train", *SMOKE, "--out", "study").err


def test_a_second_driver_is_refused_and_status_sees_the_first():
    seen = []

    def intrude(planner):
        if not seen:
            seen.extend([cli("tune", *SMOKE, "--out", "study"), cli("status", "study", "--json")])

    made_up_search({"method.alpha": [1]}, watch=intrude)
    assert (seen[0].status, seen[1].json["live"]) == (2, True)
    assert "Another distcl is working" in seen[0].err
    assert cli("status", "study", "--json").json["live"] is False


def test_a_diverging_trial_fails_alone_and_is_not_rerun():
    space, settings = {"train.lr": [0.1, 1e30]}, {"train.clip": 0}
    for _ in range(2):
        good, bad = search(space, settings=settings).trials
        assert (good.state, bad.state, bad.score, bad.number) == ("complete", "failed", None, 1)
        assert "diverged" in bad.reason
    with pytest.raises(SearchFailedError, match=r"No trial completed\. Training diverged"):
        search({"train.lr": [1e30, 1e31]}, "all", settings=settings)
    assert cli("export", "all").status == 1


def test_a_trial_that_runs_out_of_memory_fails_alone():
    Path("greedy.py").write_text(
        "import distcl, torch\n"
        "class Greedy(distcl.Method):\n"
        "    def loss(self, task, batch):\n"
        "        torch.empty(2**60 if self.settings.train.lr > 0.5 else 1, dtype=torch.uint8)\n"
        "        return super().loss(task, batch)\n"
    )
    good, bad = search({"train.lr": [0.1, 1]}, method="greedy.py").trials
    assert (good.state, bad.state) == ("complete", "failed")
    assert bad.reason.startswith("Out of memory")


def test_pruned_trials_have_no_score_and_go_on_when_the_grid_is_rerun_whole():
    pruned = made_up_search(GRID, settings=LONGER, budget=24)
    stopped = [trial for trial in pruned.trials if trial.state == "pruned"]
    assert pruned.tasks_trained <= 24
    assert len(stopped) >= 5
    assert all(trial.score is None and 2 <= trial.tasks < 5 for trial in stopped)
    assert max(trial.curve[-1] for trial in stopped) > pruned.best.score
    assert made_up_search(GRID, settings=LONGER, budget=24) == pruned
    whole = made_up_search(GRID, settings=LONGER)
    assert ([trial.state for trial in whole.trials], whole.tasks_trained) == (["complete"] * 12, 1 + 12 * 4)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_samplers_keep_to_their_ranges_and_more_trials_add_to_the_first(sampler):
    space = {"method.alpha": {"low": 0.1, "high": 3, "log": True}, "memory.size": {"low": 6, "high": 30}}
    space["model.widths"] = [[8], [8, 16]]
    first = made_up_search(space, sampler=sampler, trials=3)
    more = made_up_search(space, sampler=sampler, trials=12)
    points = [trial.params for trial in more.trials]
    assert len({point["method.alpha"] for point in points}) == len(points) == 12
    assert all(trial.params in points for trial in first.trials)
    assert all(0.1 <= point["method.alpha"] <= 3 and point["memory.size"] in range(6, 31) for point in points)
    assert {str(point["model.widths"]) for point in points} == {"[8]", "[8, 16]"}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_sampler_stops_when_a_small_space_is_spent(sampler):
    result = made_up_search({"method.alpha": [1, 2, 3]}, sampler=sampler, trials=9)
    assert sorted(trial.params["method.alpha"] for trial in result.trials) == [1, 2, 3]


def test_average_accuracy_on_the_first_tasks_as_the_objective():
    result = search({"method.alpha": [1, 2]}, objective="average", first_tasks=2)
    (first,), (old, new) = result.best.matrix
    assert (result.best.score, result.tasks_trained) == ((first + (old + new) / 2) / 2, 3)
    assert cli("export", "study", "-o", "best.yaml").status == 0
    assert len(cli("train", "--config", "best.yaml", "--json").json["matrix"]) == 3


def test_trials_are_ranked_by_their_mean_over_a_spaces_seeds():
    space = {"method.r0": [0.1, 1], "seed": [0, 1]}
    result = search(space)
    assert result.best.merit == max(sum(trial.seed_scores) / 2 for trial in result.trials)
    second_seed = learn_tasks(experiments().for_search(resolved(seed=1, **result.best.params))).scores.summary()
    assert result.best.seed_scores == [result.best.score, second_seed["final_accuracy"]]
    assert search(space) == result


def test_the_test_set_is_opened_only_for_the_winner_whose_export_gives_the_same_result(monkeypatch):
    opened, list_digits = [], source._list_digits
    monkeypatch.setattr(source, "_list_digits", lambda split: opened.append(split) or list_digits(split))
    search({"method.r0": [0.1, 3]})
    assert opened == ["train"]
    result = search({"method.r0": [0.1, 3]}, test_winner=True)
    assert opened == ["train", "train", "test"]
    assert cli("export", "study", "-o", "best.yaml").status == 0
    assert (
        cli("train", "--config", "best.yaml", "--gpus-per-worker", 0, "--json").json["matrix"] == result.test["matrix"]
    )


def test_export_of_the_top_and_of_all_trials():
    ranking = made_up_search(EIGHT).ranking()
    assert cli("export", "study", "--top", 3, "-o", "best.yaml").status == 0
    configs = [yaml.safe_load(Path(name).read_text()) for name in ("best.yaml", "best-2.yaml", "best-3.yaml")]
    assert [config["origin"]["score"] for config in configs] == [trial.score for trial in ranking[:3]]
    assert [config["method"]["r0"] for config in configs] == [trial.params["method.r0"] for trial in ranking[:3]]
    rows = list(csv.DictReader(io.StringIO(cli("export", "study", "--csv").out)))
    assert {int(row["trial"]): float(row["score"]) for row in rows} == {trial.number: trial.score for trial in ranking}


def test_optuna_dashboard_opens_the_journal():
    from optuna_dashboard import wsgi
    from optuna_dashboard._storage_url import get_storage
    from werkzeug.test import Client

    result = made_up_search({"method.alpha": [1, 2]})
    study = Client(wsgi(get_storage("study/journal.log"))).get("/api/studies/0").json
    assert [trial["values"] for trial in study["trials"]] == [[trial.score] for trial in result.trials]


def test_status_reads_a_thousand_trials_from_a_few_files_and_replays_no_journal():
    from optuna.distributions import FloatDistribution
    from optuna.trial import TrialState

    made_up_search({"method.alpha": [1]})
    study, matrix = Study(Folder("study")), [[12.5] * task for task in range(1, 11)]
    for index in range(999):
        point = {f"method.{name}": index / 1000 for name in ("alpha", "beta", "gamma", "r0", "temperature")}
        number = study.add(point, dict.fromkeys(point, FloatDistribution(0, 1)), {"point": point})
        study.finish(number, TrialState.COMPLETE, [12.5] * 10, {"matrix": matrix})
        for task in range(10):
            Path(f"study/scores/{10 * index + task:032x}.json").touch()
    study.close()
    with mock.patch("io.open", wraps=io.open) as opening:
        outcome, calls = calls_made(cli, "status", "study", "--json")
    result = outcome.json
    assert 0 < opening.call_count < 20
    assert calls < 1_500_000
    assert (len(result["trials"]), result["tasks_trained"]) == (1000, 9993)


def test_a_billion_point_grid_is_refused_at_once():
    keys = ["alpha", "beta", "gamma", "r0", "r_decay", "temperature"]
    Path("huge.yaml").write_text("".join(f"method.{key}: {list(range(1, 33))}\n" for key in keys))
    cli("tune", *SMOKE, "--dry-run", "--no-estimate")  # the imports
    outcome, calls = calls_made(cli, "tune", *SMOKE, "--space", "huge.yaml")
    assert (outcome.status, calls < 1_000_000) == (2, True), calls
    assert "1,073,741,824 points" in outcome.err
    assert "--sampler tpe" in outcome.err


@pytest.mark.filterwarnings("ignore:QMCSampler is experimental")
@pytest.mark.parametrize("name", ["grid", "qmc", "nsga"])
def test_a_callers_own_optuna_sampler_proposes_the_points(name):
    import optuna

    def sampler():
        if name == "grid":
            return optuna.samplers.GridSampler({"method.alpha": [0.3, 0.7, 1.1]}, seed=0)
        return (
            optuna.samplers.QMCSampler(seed=0)
            if name == "qmc"
            else optuna.samplers.NSGAIISampler(population_size=3, seed=1)
        )

    space = {"method.alpha": {"low": 0.1, "high": 2}}
    result = simulate(
        SimulatedWorkers(NoisyScores(lambda values: 40)), space, sampler=sampler(), trials=5, verdict=False
    )
    scores = {trial.params["method.alpha"]: trial.score for trial in result.trials}
    alone = optuna.create_study(direction="maximize", sampler=sampler())
    alone.optimize(lambda trial: scores.get(trial.suggest_float("method.alpha", 0.1, 2), 0), n_trials=5)
    expected = list(dict.fromkeys(trial.params["method.alpha"] for trial in alone.trials))
    assert list(scores)[: len(expected)] == expected
    assert len(scores) == (3 if name == "grid" else 5)


def test_a_dry_run_can_skip_its_timing(monkeypatch):
    monkeypatch.setattr("distcl.costs.timing._unit_costs", lambda *arguments: pytest.fail("it timed a step"))
    for command in (["tune"], ["train"], ["compare", "--methods", "er,lvt"]):
        assert cli(*command, *SMOKE, "--dry-run", "--no-estimate", "--json").json["plan"]["estimate"] is None
    assert [cli("train", *SMOKE, "--no-estimate", *more).status for more in ([], ["--dry-run", "--price=1"])] == [2, 2]
