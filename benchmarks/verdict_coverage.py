"""How often a verdict's interval holds the winner's true gain, over simulated searches with known true scores.

PYTHONPATH=tests python benchmarks/verdict_coverage.py CIFAR100 [--searches 1000] [--budget N] [--flat]

Only the training is simulated. The planners, the held-out images and the statistics are the real ones.
"""

import argparse
import math
import tempfile
from statistics import fmean

from distcl.experiment.experiment import Experiments
from distcl.hashing import generator
from distcl.search.space_file import load_space
from distcl.workflows.request import Request
from simulation import NoisyScores, SimulatedWorkers, simulate

KEYS = ("method.alpha", "method.beta", "method.r0", "method.temperature")


def random_truth(number: int, steepness: float):
    """A peak at a random place, so that the winner's true gain differs from search to search."""
    peak = generator("peak", number).normal(0.3, 1.2, len(KEYS))
    return lambda values: (
        37 - steepness * sum((math.log(values[k]) - at) ** 2 for k, at in zip(KEYS, peak, strict=True))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--searches", type=int, default=1000)
    parser.add_argument("--budget", type=int, help="race instead of running the whole grid")
    parser.add_argument("--flat", action="store_true", help="only the searches in which nothing matters")
    arguments = parser.parse_args()
    request, experiments = Request("cifar100", preset="small", data=arguments.data), Experiments()
    starting = request.resolve()
    space = load_space(None, starting, {}).dimensions
    print("| Space | Interval holds the true gain | Gain shown | True gain | Verdict's gain | Apparent gain | Width |")
    for name, steepness in (("Settings matter", 0.6), ("Nothing matters", 0))[arguments.flat :]:
        rows = []
        for number in range(arguments.searches):
            truth = random_truth(number, steepness)
            workers = SimulatedWorkers(NoisyScores(truth, number), stores=bool(arguments.budget))
            with tempfile.TemporaryDirectory() as out:
                result = simulate(workers, space, out, request, experiments, budget=arguments.budget)
            verdict, gain = result.verdict, truth(result.best.params) - truth(starting.values)
            apparent = result.best.score - result.reference.score
            holds = verdict.low <= gain <= verdict.high
            rows.append((holds, verdict.shown, gain, verdict.gain, apparent, verdict.high - verdict.low))
        holds, shown, *means = map(fmean, zip(*rows, strict=True))
        print(f"| {name} | {holds:.1%} | {shown:.1%} | {' | '.join(f'{each:.2f}' for each in means)} |", flush=True)


if __name__ == "__main__":
    main()
