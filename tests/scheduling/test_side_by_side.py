"""The cells of a table share the workers, and each gets the result that it would get alone."""

from pathlib import Path

import pytest

from distcl.scheduling.dispatcher import Dispatcher
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.scheduling.side_by_side import SideBySide
from distcl.search.options import SearchOptions
from distcl.search.results import read_study
from distcl.store.driver_lock import is_live
from distcl.store.folder import Folder
from distcl.workflows.comparing import Compare
from distcl.workflows.request import Request
from distcl.workflows.session import Session
from helpers import SMOKE, carry_out, cli, experiment, interrupt_when, needs_isolation, needs_two_cpus, run, uses_ray
from simulation import NoisyScores, SimulatedWorkers

RATES = [0.01, 0.02, 0.04, 0.08, 0.16, 0.32]


def tuned(methods, out, trials=2, **options):
    Path("space.yaml").write_text(f"train.lr: {RATES[:trials]}")
    tuning = SearchOptions(trials=trials, **options)
    return Compare.of(Request("digits", preset="smoke", out=out), methods, 1, tuning, ["space.yaml"])


def searched(methods, out, workers, watch=None, **options):
    """Runs the searches of a comparison on simulated workers, and returns each method's trials."""
    plan, scores = tuned(methods, out, **options).plan(), NoisyScores(lambda values: 50 + values["train.lr"])
    session = Session(plan.request.compute, watch, SimulatedWorkers(scores, workers))
    session.run(SideBySide({each.name: each.search.stages(session) for each in plan.entrants}))
    studies = {each.name: read_study(each.search.folder) for each in plan.entrants}
    return {name: [(trial.params, trial.state, trial.score) for trial in each.trials] for name, each in studies.items()}


@pytest.fixture
def no_thumbnails(monkeypatch):
    monkeypatch.setattr("distcl.workflows.tuning.write_thumbnails", lambda *arguments: None)


def test_all_searches_train_at_once_under_names_of_their_own(no_thumbnails):
    together = set()
    searched("er,finetune", "out", 4, lambda planner: together.add(tuple(run.name for run in planner.runs if run.job)))
    assert ("er, trial 0", "er, trial 1", "finetune, trial 0", "finetune, trial 1") in together


def test_a_race_ends_beside_others_as_it_does_alone(no_thumbnails):
    both = searched("er,finetune", "both", 3, trials=6, budget=14)
    assert both == searched("er", "er", 1, trials=6, budget=14) | searched("finetune", "other", 1, trials=6, budget=14)
    assert {state for trials in both.values() for _, state, _ in trials} == {"complete", "pruned"}


def test_a_piece_goes_on_to_its_next_planner_while_another_still_trains():
    def planner(name, alpha):
        return Planner([ScheduledRun(name, experiment("derpp", train__lr=alpha), Folder(name), 1, 1)])

    pieces = {"quick": iter([planner("a", 1), Planner(), planner("b", 2)]), "slow": iter([planner("c", 3)])}
    dispatcher = Dispatcher(SideBySide(pieces))
    first, second = (dispatcher.start(dispatcher.next_run()).name for _ in range(2))
    assert (first, second, dispatcher.next_run()) == ("quick, a", "slow, c", None)
    dispatcher.running[first].until = 0
    dispatcher.end(first)
    assert dispatcher.next_run().name == "quick, b"


def test_an_interrupted_table_frees_every_study_and_resumes_without_repeating_a_task():
    with pytest.raises(KeyboardInterrupt):
        carry_out(tuned("er,finetune", "out"), interrupt_when(lambda planner: planner.runs[2].scores.tasks == 2))
    studies = [Folder(f"out/{name}/study") for name in ("er", "finetune")]
    assert not any(map(is_live, [Folder("out"), *studies]))
    carry_out(tuned("er,finetune", "out"))
    assert [read_study(each).tasks_trained for each in studies] == [6, 6]
    assert [cli("status", each, "--json").json["device_hours"] > 0 for each in studies] == [True, True]


@pytest.mark.slow
@uses_ray
@needs_isolation
@needs_two_cpus
def test_on_ray_a_tuned_comparison_gives_what_one_process_gives():
    expected = carry_out(tuned("er,finetune", "alone"))
    options = ["--methods", "er,finetune", "--seeds", 1, "--tune", "--trials", 2, "--space", "space.yaml"]
    outcome = run("compare", *SMOKE, *options, "--json")
    assert [(each["tuned"], each["metrics"]) for each in outcome.json["methods"]] == [
        (each.tuned, each.metrics) for each in expected.methods
    ]
    assert "finetune, trial 1 complete" in outcome.err
