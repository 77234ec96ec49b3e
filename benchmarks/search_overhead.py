"""A search's wall time against the training inside it and against its estimate, and how soon trials start.

python benchmarks/search_overhead.py [--data CIFAR100] [--out STUDY]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from distcl.cluster.compute import Compute
from distcl.scheduling.planner import Planner
from distcl.search.options import SearchOptions
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from distcl.workflows.request import Request
from distcl.workflows.session import Session
from distcl.workflows.tuning import Tune


def start_times(workers: int, out: Path) -> tuple[float, float]:
    """Seconds to the first trial's start, Ray's own included, and the median from a trial's end to the next start."""
    request = Request("digits", preset="smoke", out=out, compute=Compute(workers=workers))
    search, starts, ends = Tune(request, None, SearchOptions(trials=6, verdict=False)).plan(), {}, {}

    def watch(planner: Planner) -> None:
        for run in planner.runs:
            for moments, happened in ((starts, run.started), (ends, run.done)):
                if happened:
                    moments.setdefault(run, time.perf_counter())

    launched = time.perf_counter()
    with Session(request.compute, watch) as session:
        search.run(session)
    first, *later = sorted(starts.values())
    gaps = [start - max(before) for start in later if (before := [end for end in ends.values() if end < start])]
    return first - launched, median(gaps)


def search_overhead(data: str | None, out: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for workers in (1, 2):
            first, later = start_times(workers, Path(folder, str(workers)))
            print(
                f"{workers}-worker trials: the first starts after {first:.1f} s, a later one in {later:.2f} s",
                flush=True,
            )
        out = out or f"{folder}/study"
        command = [sys.executable, "-m", "distcl", "tune", "cifar100", "--preset", "small", "--method", "er"]
        command += [*(["--data", data] if data else []), "--no-verdict", "--out", out, "--json"]
        plan = json.loads(subprocess.check_output([*command, "--dry-run"], stderr=subprocess.DEVNULL))["plan"]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        wall, store = time.perf_counter() - started, StateStore(Folder(out))
        training = sum(store.scores(key).history[-1]["seconds"] for key in store.scored_keys())
    print(f"{plan['trials']} small ER trials: {wall:.0f} s, estimated {plan['estimate']['seconds']:.0f} s")
    print(f"{plan['concurrency']} at a time, training for {training / wall / plan['concurrency']:.1%} of that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--out", help="a new folder to keep the study in")
    search_overhead(**vars(parser.parse_args()))
