"""Replays an exhaustive study's curves through the pruner, and prints its cost against its regret.

python benchmarks/pruning.py STUDY [--space NAME]
"""

import argparse
import random
from collections.abc import Callable
from functools import partial
from statistics import fmean

from distcl.methods.resolved_config import ResolvedConfig, as_layer
from distcl.metrics import Matrix, final_accuracy
from distcl.search.halving import Rung, plan_rungs, projected_objective, targets
from distcl.search.results import read_study
from distcl.search.space import load_space
from distcl.store.folder import Folder
from distcl.store.manifest import read_manifest
from distcl.training.experiment import Experiments

SHARES = (0.2, 0.25, 0.35, 0.5)
RANDOM_SEARCHES = 2000


def replay(
    chains: list[list[str]], matrices: list[Matrix], rungs: list[Rung], merit: Callable[[Matrix], float]
) -> tuple[list[int], int]:
    """How far each trial gets when it sees only the tasks that it was allowed, and the trainings spent."""
    reached = [0] * len(chains)
    while True:
        seen = [matrix[:tasks] for matrix, tasks in zip(matrices, reached, strict=True)]
        allowed = targets(seen, rungs, len(chains[0]), merit)
        if allowed == reached:
            return reached, len({key for chain, tasks in zip(chains, reached, strict=True) for key in chain[:tasks]})
        reached = allowed


def random_search(chains: list[list[str]], finals: list[float], budget: int, rng: random.Random) -> float:
    """The best of as many whole trials as the budget buys, with the same sharing."""
    trained, best = set(), 0.0
    for index in rng.sample(range(len(chains)), len(chains)):
        trained |= set(chains[index])
        if len(trained) > budget:
            break
        best = max(best, finals[index])
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--space", help="the grid to replay, if the study holds several")
    arguments = parser.parse_args()
    folder, experiments = Folder(arguments.study), Experiments()
    base = ResolvedConfig.from_stored(read_manifest(folder, "study").settings)

    def chain_of(point: dict[str, object]) -> list[str]:
        return experiments.for_search(base.changed(as_layer(point, "study"))).keys

    curves = {chain_of(trial.params)[-1]: trial.matrix for trial in read_study(folder).ranking()}
    points = load_space(arguments.space, base, {}).grid()
    chains = list({chain[-1]: chain for chain in map(chain_of, points)}.values())
    matrices, tasks = [curves[chain[-1]] for chain in chains], len(chains[0])
    finals = [final_accuracy(matrix) for matrix in matrices]
    print(f"{len(points)} points, {len(chains)} distinct; final accuracy from {min(finals):.1f} to {max(finals):.1f}")
    print("| Budget | Trainings | Projected | Accuracy so far | Random search |")
    for share in SHARES:
        rungs, regrets, costs = plan_rungs(chains, int(share * len(points) * tasks)), [], []
        for merit in (partial(projected_objective, tasks=tasks, objective="final"), final_accuracy):
            reached, cost = replay(chains, matrices, rungs, merit)
            regrets.append(max(finals) - max(final for final, end in zip(finals, reached, strict=True) if end == tasks))
            costs.append(cost)
        rng = random.Random(0)
        regrets.append(
            max(finals) - fmean(random_search(chains, finals, costs[0], rng) for _ in range(RANDOM_SEARCHES))
        )
        print(
            f"| {share} | {costs[0]} of {len(points) * tasks} | " + " | ".join(f"{each:.1f}" for each in regrets) + " |"
        )


if __name__ == "__main__":
    main()
