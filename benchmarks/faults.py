"""Kills the driver or a worker of searches at random moments. Each must end with its uninterrupted scores (Linux).

tests/isolated python benchmarks/faults.py [--kills 100] [--seed 0]
"""

import argparse
import runpy
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    runpy.run_path(str(Path(__file__).parents[1] / "tests/kill_drill.py"))["drill"](arguments.kills, arguments.seed)


if __name__ == "__main__":
    main()
