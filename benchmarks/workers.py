"""How much faster `distcl train --workers 2` is than one worker, with one core for each.

python benchmarks/workers.py CIFAR100

It trains two tasks of the `paper` network on a few images for many epochs, so that steps take most of a task's time,
as they do in a whole run. The command's own time also has the start of Ray and Ray Train.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from commands import distcl, speed_up

SETTINGS = ["scenario.classes=20", "scenario.tasks=2", "scenario.images_per_class=32", "train.epochs=16"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a local copy of CIFAR-100")
    parser.add_argument("--method", default="lvt")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    command = ["train", "cifar100", "--data", arguments.data.resolve(), "--preset=paper", "--method", arguments.method]
    command += [f"--set={each}" for each in (*SETTINGS, *arguments.set)]
    command += ["--cpus-per-worker=1", "--gpus-per-worker=0", "--out=run", "--overwrite"]

    def seconds(workers: int) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            whole, result = distcl([*command, "--workers", workers], folder)
        return [*(task["seconds"] for task in result["history"]), whole]

    ones, twos = zip(*((seconds(1), seconds(2)) for _ in range(arguments.rounds)), strict=True)
    print("| Part | One worker, s | Two | Ratio |")
    for index, part in enumerate(("Task 1", "Task 2", "The command")):
        one, two = ([each[index] for each in rounds] for rounds in (ones, twos))
        print(f"| {part} | {median(one):.0f} | {median(two):.0f} | {speed_up(one, two)} |")


if __name__ == "__main__":
    main()
