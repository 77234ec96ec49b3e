"""Replays recorded learning curves through distcl's race and through three other searches, and gives their regrets.

    PYTHONPATH=tests python benchmarks/search_replay.py CIFAR100 benchmarks/curves/icarl.jsonl --method icarl

The curves are those of record_curves.py. A regret is how many points the chosen settings' true accuracy lies below the
best recorded one. Each replay has another seed, and one of the four held-out sets.

Every search may choose only among the recorded points, and trains a shared task once. The others rank by accuracy,
and end with their best complete run. A point that TPE proposes is replaced by the nearest one that it has not tried.
"""

import argparse
import json
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace
from unittest import mock

import numpy as np
import optuna
from ray.tune.schedulers import ASHAScheduler

from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.search.points import Points
from distcl.search.positions import Positions
from distcl.search.space import Space, are_numbers
from distcl.workflows.request import Request
from simulation import SimulatedWorkers, simulate

FOLLOW_FROM_OTHERS = {"memory.size"}


class Curves:
    def __init__(self, path: Path, request: Request) -> None:
        self.request, self.experiments = request, Experiments()
        records = [json.loads(line) for line in path.read_text().splitlines()]
        self.truths = np.array([record.get("truth", 0) for record in records])
        whole = next(record["sets"] for record in records if "sets" in record)
        diverged = np.broadcast_to([0, 0, 10, 10], np.shape(whole))
        figures = np.array([record.get("sets", diverged) for record in records])
        self.tasks = figures.shape[2]
        newest = 1 / np.arange(1, self.tasks + 1)
        self.accuracy, self.log_loss = (
            figures[..., old] * (1 - newest) + figures[..., old + 1] * newest for old in (0, 2)
        )
        start = request.resolve_for(self.experiments)
        keys = sorted({key for record in records for key in record["changes"]} - FOLLOW_FROM_OTHERS)
        self.points = [{key: record["changes"].get(key, start.values[key]) for key in keys} for record in records]
        values = {key: list(dict.fromkeys(point[key] for point in self.points)) for key in keys}
        self.space = Space({key: sorted(each) if are_numbers(each) else each for key, each in values.items()}, "curves")
        self.positions = Positions(self.space, start.values)
        self.keys = [Points(start, self.space, self.experiments).experiment_of(point).keys for point in self.points]

    def index_of(self, values) -> int:
        return self.points.index({key: values[key] for key in self.space.dimensions})


class SpentError(Exception):
    pass


class Spending:
    """What one of the other searches has trained and found."""

    def __init__(self, curves: Curves, budget: int, replay: int) -> None:
        self.curves, self.budget, self.replay = curves, budget, replay
        self.untried = np.random.default_rng(replay).permutation(len(curves.points)).tolist()
        self.trained, self.finals = set(), {}

    def train(self, index: int):
        """Gives each task's number and accuracy."""
        self.untried.remove(index)
        for task, key in enumerate(self.curves.keys[index], 1):
            self.trained.add(key)
            if len(self.trained) > self.budget:
                raise SpentError
            accuracy = self.curves.accuracy[index, self.replay % 4, task - 1]
            if task == self.curves.tasks:
                self.finals[index] = accuracy
            yield task, accuracy


def random_search(spending: Spending) -> None:
    while spending.untried:
        list(spending.train(spending.untried[0]))


def asha(spending: Spending) -> None:
    scheduler = ASHAScheduler("task", "accuracy", "max", spending.curves.tasks, grace_period=2, reduction_factor=3)
    while spending.untried:
        trial = SimpleNamespace(trial_id=spending.untried[0])
        scheduler.on_trial_add(None, trial)
        for task, accuracy in spending.train(trial.trial_id):
            if scheduler.on_trial_result(None, trial, {"task": task, "accuracy": accuracy}) == scheduler.STOP:
                break


def tpe_with_hyperband(spending: Spending) -> None:
    curves, sampler = spending.curves, optuna.samplers.TPESampler(seed=spending.replay)
    pruner = optuna.pruners.HyperbandPruner(min_resource=2, max_resource=curves.tasks, reduction_factor=3)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner, study_name="replay")

    def suggested(trial: optuna.Trial) -> dict:
        """Numbers go by their rank, so that TPE knows their order."""
        return {
            key: each[trial.suggest_int(key, 0, len(each) - 1)]
            if are_numbers(each)
            else trial.suggest_categorical(key, each)
            for key, each in curves.space.dimensions.items()
        }

    positions = curves.positions.of(curves.points)
    while spending.untried:
        proposal = study.ask()
        distances = np.linalg.norm(positions[spending.untried] - curves.positions.of([suggested(proposal)]), axis=1)
        study.tell(proposal, state=optuna.trial.TrialState.FAIL)  # which TPE ignores
        is_early = len(curves.points) - len(spending.untried) < 10  # TPE begins with so many random points
        index = spending.untried[0 if is_early else distances.argmin()]
        point, dimensions = curves.points[index], curves.space.dimensions
        study.enqueue_trial(
            {k: each.index(point[k]) if are_numbers(each) else point[k] for k, each in dimensions.items()}
        )
        suggested(trial := study.ask())
        for task, accuracy in spending.train(index):
            trial.report(accuracy, task)
            if task < curves.tasks and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, accuracy)


def chosen_by(search, curves: Curves, budget: int, replay: int) -> int:
    with suppress(SpentError):
        search(spending := Spending(curves, budget, replay))
    return max(spending.finals, key=spending.finals.get)


def chosen_by_distcl(curves: Curves, budget: int, replay: int) -> int:
    """By the code that `distcl tune` runs, whose `--sampler random` is given the recorded points as its draws."""

    def recorded(figures):
        return lambda experiment, task: float(figures[curves.index_of(experiment.config.values), replay % 4, task - 1])

    accuracy = recorded(curves.accuracy)
    workers = SimulatedWorkers(lambda each, task: [accuracy(each, task)] * task, stores=False)
    workers.log_loss = recorded(curves.log_loss)
    request = replace(curves.request, assignments=as_layer({"seed": replay}, "the replay"))
    with (
        mock.patch("distcl.search.planner.planned_points", return_value=curves.points),
        mock.patch("distcl.search.race.MOST_SEEDS", 1),  # only one was recorded
        tempfile.TemporaryDirectory() as out,
    ):
        options = {"budget": budget, "sampler": "random", "verdict": False}
        study = simulate(workers, curves.space.dimensions, out, request, curves.experiments, **options)
    return curves.index_of(study.best.params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("curves", type=Path)
    parser.add_argument("--method")
    parser.add_argument("--config")
    parser.add_argument("--budgets", type=int, nargs="+", default=[150, 300])
    parser.add_argument("--replays", type=int, default=40)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    curves = Curves(options.curves, Request("cifar100", options.method, "small", options.config, data=options.data))

    def regret(choose, *arguments) -> str:
        regrets = [curves.truths.max() - curves.truths[choose(*arguments, each)] for each in range(options.replays)]
        return f"{fmean(regrets):.2f} ± {stdev(regrets) / len(regrets) ** 0.5:.2f}"

    print("Regret ± its standard error\n| Trainings | Random | TPE, Hyperband | ASHA | distcl, with a third |")
    for budget in options.budgets:
        others = [regret(chosen_by, search, curves, budget) for search in (random_search, tpe_with_hyperband, asha)]
        print(f"| {budget} | {' | '.join(others)} | {regret(chosen_by_distcl, curves, budget // 3)} |", flush=True)


if __name__ == "__main__":
    main()
