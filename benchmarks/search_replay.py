"""Replays an exhaustive study over several seeds through each kind of search, and prints cost against regret.

PYTHONPATH=tests python benchmarks/search_replay.py STUDY [--shares 0.1 0.2]

The study's space must have a list of seeds. Each replay takes the seeds and each setting's values in another order.
The manual's figures are from two grids on `small`, each with `seed: [0, 1, 2]`:

    lvt     method.alpha 0.3, 1, 3; method.beta 0.5, 2, 6; method.r0 0.3, 1; method.temperature 2, 4
    icarl   train.lr 0.03, 0.1, 0.3, 1; train.weight_decay 0, 0.0005; method.distillation 0.5, 1, 2, 4
"""

import argparse
import itertools
import random
import tempfile
from pathlib import Path
from statistics import fmean, stdev

from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.hashing import digest
from distcl.metrics import Matrix, final_accuracy
from distcl.search.race import Race
from distcl.search.results import read_study
from distcl.store.folder import Folder
from distcl.store.manifest import read_manifest
from distcl.store.state_store import StateStore
from distcl.workflows.request import Request
from simulation import SimulatedWorkers, simulate

RANDOM_SEARCHES = 5000


class Grid:
    def __init__(self, study: str) -> None:
        folder = Folder(study)
        manifest, result = read_manifest(folder, "study"), read_study(folder)
        self.space = dict(manifest.space)
        self.seeds, self.trainings = self.space.pop("seed"), result.tasks_trained
        fixed = {key: value for key, value in manifest.settings.items() if key not in self.space}
        self.request, self.experiments = Request(assignments=as_layer(fixed | {"seed": 0}, study)), Experiments()
        self.tasks = manifest.counts["scenario.tasks"]
        self.matrices: dict[tuple[str, int], Matrix] = {}
        self.first_keys, start = {}, self.request.resolve()
        for trial, seed in itertools.product(result.ranking(), self.seeds):
            experiment = self.experiments.for_search(start.changed(as_layer(trial.params | {"seed": seed}, study)))
            name = self.name(experiment.config.values)
            self.matrices[name, seed] = StateStore(folder).scores(experiment.keys[-1]).matrix
            self.first_keys[name] = experiment.keys[0]
        self.means = {name: fmean(self.score(name, seed) for seed in self.seeds) for name in self.first_keys}

    def name(self, values: dict) -> str:
        return digest([values[key] for key in self.space])

    def score(self, name: str, seed: int) -> float:
        return final_accuracy(self.matrices[name, seed])

    def regret(self, name: str) -> float:
        return max(self.means.values()) - self.means[name]

    def replay(self, number: int, **options: object) -> tuple[float, int]:
        orders, rng = list(itertools.permutations(self.seeds)), random.Random(number)
        seeds = orders[number % len(orders)]

        def row(experiment, task):
            return self.matrices[self.name(experiment.config.values), seeds[experiment.config.settings.seed]][task - 1]

        space = {key: rng.sample(values, len(values)) for key, values in self.space.items()}
        with tempfile.TemporaryDirectory() as out:
            workers = SimulatedWorkers(row)
            result = simulate(workers, space, Path(out), self.request, self.experiments, verdict=False, **options)
        return self.regret(self.name(result.best.params)), workers.trained

    def random_search(self, budget: int, rng: random.Random) -> tuple[float, int]:
        """The best of as many whole trials on one seed as the budget buys, with the same sharing."""
        seed, names, spent, first_keys = rng.choice(self.seeds), [], 0, set()
        for name in rng.sample(list(self.means), len(self.means)):
            if spent + (cost := self.tasks - (self.first_keys[name] in first_keys)) > budget:
                break
            names, spent, first_keys = [*names, name], spent + cost, first_keys | {self.first_keys[name]}
        return self.regret(max(names, key=lambda name: self.score(name, seed))), spent


def cell(outcomes: list[tuple[float, int]]) -> str:
    regrets, costs = zip(*outcomes, strict=True)
    return f"{fmean(regrets):.2f} ± {stdev(regrets) / len(regrets) ** 0.5:.2f} ({fmean(costs):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 0.2], help="of the study's task trainings")
    parser.add_argument("--replays", type=int, default=36)
    arguments = parser.parse_args()
    grid, rng, replays = Grid(arguments.study), random.Random(0), range(arguments.replays)
    Race.most_seeds = len(grid.seeds)
    means = sorted(grid.means.values(), reverse=True)
    print(f"{len(means)} points, {grid.trainings} trainings. Means: {' '.join(f'{mean:.1f}' for mean in means)}")
    print("Regret ± standard error (task trainings)\n| Share | Race | Pruning | Random search |")
    for share in arguments.shares:
        budget = int(share * grid.trainings)
        pruning = {"prune": True, "prune_budget": min(1, budget / len(means) / grid.tasks)}
        searches = [[grid.replay(number, **options) for number in replays] for options in ({"budget": budget}, pruning)]
        searches.append([grid.random_search(budget, rng) for _ in range(RANDOM_SEARCHES)])
        print(f"| {share} | {' | '.join(map(cell, searches))} |", flush=True)
    print(f"The whole grid on one seed: {cell([grid.replay(number) for number in range(6)])}")


if __name__ == "__main__":
    main()
