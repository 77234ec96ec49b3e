"""The driver's time for each finished task, and how busy it keeps its workers, in searches of growing size.

PYTHONPATH=tests python benchmarks/search_scale.py [--trials 100 10000] [--workers 256] [--task-seconds 5]

The workers are simulated. The planner, the dispatcher, the journal and the progress lines are the real ones.
"""

import argparse
import os
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

from distcl.cli.views.live import LiveView
from simulation import SimulatedWorkers, simulate

MODES = {"grid": {}, "--prune": {"prune": True}, "--gpu-hours": {"gpu_hours": 1e6}}


def row(experiment, task):
    return [50 + experiment.config.settings.method.alpha * 7919 % 10 * (task > 1)] * task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--task-seconds", type=float, default=5)
    parser.add_argument(
        "--modes", nargs="+", default=list(MODES), type=lambda name: name if name in MODES else f"--{name}"
    )
    arguments = parser.parse_args()
    print("| Search | Trials | Tasks | Driver's ms a task | Workers busy | Journal, MB |")
    for mode in arguments.modes:
        for trials in arguments.trials:
            workers = SimulatedWorkers(row, arguments.workers, arguments.task_seconds, stores=False)
            space = {"method.alpha": [1 + index / trials for index in range(trials)]}
            with tempfile.TemporaryDirectory() as out, open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
                simulate(workers, space, out, watch=LiveView(False), verdict=False, **MODES[mode])
                size = Path(out, "journal.log").stat().st_size / 1e6
            busy = f"{workers.busy_share():.1%}" if trials > arguments.workers else ""
            milliseconds = 1000 * workers.driver_seconds / workers.trained
            print(
                f"| {mode} | {trials:,} | {workers.trained:,} | {milliseconds:.2f} | {busy} | {size:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
