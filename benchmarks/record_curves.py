"""Trains the first points of a wide space whole, and records what a search could have seen of each after every task.

    python benchmarks/record_curves.py --data CIFAR100 --config lvt-original benchmarks/curves/lvt-original.jsonl

A line of the file is one point. Its `sets` are four sets of held-out images, each as large as a search's own, and the
first is that one. Each has four figures for every task: the accuracy on the earlier tasks and on the newest, and the
log loss on the same two after a fitted temperature. `truth` is the final accuracy on all other images that the preset
leaves unused. A point that diverged has neither. A rerun goes on after the last line.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from distcl.config.shipped import shipped_files
from distcl.data.stream import Stream
from distcl.errors import DivergedError
from distcl.experiment.experiment import Experiment, Experiments
from distcl.hashing import generator
from distcl.kernels.allocator import keep_freed_memory
from distcl.search.options import SearchOptions
from distcl.search.samplers import planned_points
from distcl.store.state import State, place
from distcl.training.evaluation import class_logits
from distcl.training.learn import Hooks, learn
from distcl.training.temperature import fit_temperature
from distcl.workflows.request import Request
from distcl.workflows.search_space import points_of
from sensitivity import CPU

SETS = 4


def unused_images(stream: Stream) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows of each held-out set, and those that are left for the truth."""
    own, used = stream.scored_rows(), np.concatenate([stream.train_rows(), stream.scored_rows()])
    by_class = [np.setdiff1d(np.flatnonzero(stream.train.labels == label), used) for label in stream.order]
    rows, size = generator("curves").permutation(by_class, axis=1), len(own) // len(by_class)
    *others, rest = np.split(rows, size * np.arange(1, SETS), axis=1)
    return [own, *(each.flatten() for each in others)], rest.flatten()


def scored(state: State, experiment: Experiment, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits and labels of those rows whose classes have been learnt."""
    stream, method = experiment.stream, place(state.restore(experiment.config), CPU.device)
    known = stream.tasks[state.scores.tasks - 1].classes.stop
    rows = rows[stream.scored_labels[rows] < known]
    logits = class_logits(method, stream, rows, stream.output_classes[:known], CPU)
    return logits, torch.from_numpy(stream.scored_labels[rows])


def figures(logits: torch.Tensor, labels: torch.Tensor, newest: range) -> list[float]:
    correct, is_new = 100 * (logits.argmax(1) == labels).float(), labels >= newest.start
    losses = F.cross_entropy(logits / fit_temperature(logits, labels), labels, reduction="none")
    parts = (~is_new if newest.start else is_new, is_new)
    return [round(each[part].mean().item(), digits) for each, digits in ((correct, 2), (losses, 3)) for part in parts]


def curves(experiment: Experiment, first_states: dict[str, bytes]) -> dict[str, object]:
    stream, state = experiment.stream, State()
    held_out, rest = unused_images(stream)
    sets: list[list[list[float]]] = [[] for _ in held_out]
    for key, task in zip(experiment.keys, stream.tasks, strict=True):
        content = first_states.get(key) or learn(state, experiment.config, stream, CPU, Hooks()).to_bytes()
        state = State.from_bytes(content)
        if state.scores.tasks == 1:
            first_states[key] = content
        for curve, rows in zip(sets, held_out, strict=True):
            curve.append(figures(*scored(state, experiment, rows), task.classes))
    logits, labels = scored(state, experiment, rest)
    return {"truth": round(100 * (logits.argmax(1) == labels).float().mean().item(), 2), "sets": sets}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data")
    parser.add_argument("--method")
    parser.add_argument("--config")
    parser.add_argument("--points", type=int, default=150)
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    request = Request("cifar100", options.method, "small", options.config, data=options.data)
    search, first_states = SearchOptions(trials=options.points), {}
    points = points_of(request, shipped_files("search_spaces")["wide"], search, Experiments())
    recorded = options.out.read_text().count("\n") if options.out.exists() else 0
    for point in planned_points(points, search, ())[recorded:]:
        try:
            record = curves(points.experiment_of(point), first_states)
        except DivergedError:
            record = {}
        changes = {key: value for key, value in point.items() if value != points.start.values[key]}
        with options.out.open("a") as file:
            print(json.dumps({"changes": changes} | record, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
