"""The driver's time for each finished task, and how busy it keeps its workers, in searches of growing size.

PYTHONPATH=tests python benchmarks/search_scale.py [--grids 10000] [--budgets 10000] [--workers 256]

The workers are simulated. The planner, the dispatcher, the journal and the progress lines are the real ones.
"""

import argparse
import os
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

from distcl.cli.views.live import LiveView
from simulation import SimulatedWorkers, simulate


def row(experiment, task):
    settings = experiment.config.settings
    return [50 + (settings.method.alpha * 7919 % 10 + settings.method.averaging) * (task > 1)] * task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grids", type=int, nargs="*", default=[10_000], help="their numbers of points")
    parser.add_argument("--budgets", type=int, nargs="*", default=[10_000], help="of races in the wide space")
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--task-seconds", type=float, default=5)
    arguments = parser.parse_args()
    searches = [({"method.alpha": [1 + index / size for index in range(size)]}, None) for size in arguments.grids]
    print("| Search | Trials | Tasks | Driver's ms a task | Busy until the last start | Busy in all | Journal, MB |")
    for space, budget in searches + [("wide", budget) for budget in arguments.budgets]:
        workers = SimulatedWorkers(row, arguments.workers, arguments.task_seconds, stores=bool(budget))
        with tempfile.TemporaryDirectory() as out, open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
            trials = len(simulate(workers, space, out, watch=LiveView(False), verdict=False, budget=budget).trials)
            size = Path(out, "journal.log").stat().st_size / 1e6
        in_all = sum(end - start for start, end in workers.tasks) / (workers.workers * workers.now)
        counts = f"{'race' if budget else 'grid'} | {trials:,} | {workers.trained:,}"
        milliseconds = 1000 * workers.driver_seconds / workers.trained
        print(f"| {counts} | {milliseconds:.2f} | {workers.busy_share():.1%} | {in_all:.1%} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    main()
