"""How listing, start-up and a task grow with a folder of images: CIFAR-100 once, and ten times (Linux).

    python benchmarks/folder_scale.py CIFAR100 FOLDER [--copies 1 10]

FOLDER gets the small files, about 3 GB, and keeps them for another run. Each stage has a process of its own.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
from PIL import Image

from distcl.cli.views.plan import show_plan
from distcl.data.cache import cached_split
from distcl.data.grouping import without_copies
from distcl.data.sources.folders import list_folders
from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.experiment.resolved_config import as_layer
from distcl.store.state import State
from distcl.training.learn import Hooks, learn
from distcl.workflows.request import Request
from distcl.workflows.training import Train
from own_data import cifar100

STAGES = ("listing", "first start", "later start", "grouping", "task 1", "task 2")
SETTINGS = {"train.epochs": 1, "memory.size": 2000, "memory.policy": "herding"}


def write_copies(data: str, copies: int, root: Path) -> None:
    """Each copy is turned, mirrored or inverted in a way of its own, so that none is taken for a duplicate."""
    train = cifar100(data)[0]
    for row, label in enumerate(train.labels):
        (folder := root / train.class_names[label]).mkdir(parents=True, exist_ok=True)
        pixels = np.array(train.images.open(row))
        for copy in range(copies):
            turned = np.rot90(pixels[:, ::-1] if copy & 4 else pixels, copy)
            Image.fromarray(255 - turned if copy & 8 else turned).save(folder / f"{row}-{copy}.png", compress_level=1)


def measure(stage: str, root: Path, scratch: Path) -> float:
    request = Request(root, "lvt", "small", assignments=as_layer(SETTINGS, "benchmark"), out=scratch / "run")
    started = time.perf_counter()
    if stage == "listing":
        list_folders(root, "train", "auto")
        return time.perf_counter() - started
    if stage == "grouping":
        whole = cached_split(list_folders(root, "train", "auto"), request.resolve().settings.images, False, None)
        return min(timeit.repeat(lambda: without_copies(whole, "subfolder"), number=1, repeat=3))
    training = Train(request).plan()
    experiment = training.experiment
    show_plan(training)
    if stage.startswith("task"):
        previous = State.from_bytes((scratch / "state").read_bytes()) if stage == "task 2" else State()
        started = time.perf_counter()
        state = learn(previous, experiment.config, experiment.stream, Group(local_device(False)), Hooks())
        (scratch / "state").write_bytes(state.to_bytes())
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        with redirect_stderr(io.StringIO()):  # the plan
            seconds = measure(arguments.stage[0], arguments.folder, Path(arguments.stage[1]))
        # getrusage would count the parent's peak too.
        peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
        return print(json.dumps([seconds, int(peak.split()[1]) / 1024]))
    print("| Files | Stage | Seconds | Peak MB |")
    for copies in arguments.copies:
        if not (root := arguments.folder / f"{copies}-copies").exists():
            write_copies(arguments.data, copies, root)
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            variables = os.environ | {"DISTCL_CACHE": scratch, "OMP_NUM_THREADS": "1"}
            for stage in STAGES:
                command = [sys.executable, __file__, arguments.data, str(root), "--stage", stage, scratch]
                seconds, megabytes = json.loads(subprocess.check_output(command, env=variables))
                print(f"| {copies * 50_000:,} | {stage} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
