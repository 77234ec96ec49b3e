"""Sets up an experiment's tasks without training them, so that a dry run can count and time their steps."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch

from distcl.config.keys import Values
from distcl.config.settings import Preset
from distcl.data.split import DecodedImages, Split
from distcl.data.stream import build_stream
from distcl.distributed.collectives import Group
from distcl.experiment.experiment import Experiment
from distcl.experiment.resolved_config import as_layer, resolve
from distcl.hashing import generator
from distcl.memory.store import Memory
from distcl.methods.growing import add_classes
from distcl.metrics import Scores
from distcl.store.state import State
from distcl.training.learn import begin_task
from distcl.training.task_context import TaskContext

CLASSES, IMAGES_PER_CLASS, SIZE = 100, 60, 32


@cache
def noise_split() -> Split:
    """Random images in the shape of CIFAR-100, for timing and checking steps where there is no data."""
    rows = np.arange(CLASSES * IMAGES_PER_CLASS)
    pixels = generator("noise").integers(256, size=(len(rows), SIZE, SIZE, 3), dtype=np.uint8)
    names = [str(label) for label in range(CLASSES)]
    reserved, hashes = np.zeros(len(rows), bool), np.zeros(len(rows), np.uint64)
    return Split(DecodedImages(pixels, rows), rows // IMAGES_PER_CLASS, rows, reserved, names, "noise", hashes)


def on_noise(method: str, values: Values, preset: Preset = "paper") -> Experiment:
    """A method's protocol for CIFAR-100, on random images."""
    config = resolve({}, as_layer({"dataset": "cifar100", "method.name": method} | values, "the check"), preset)
    return Experiment(config, build_stream(config.settings.scenario, noise_split(), noise_split()))


def dummy_memory(experiment: Experiment, tasks: int) -> Memory:
    """A memory of the size that the real one would have after `tasks` tasks."""
    if tasks == 0 or not experiment.config.method.keeps_memory:
        return Memory()
    settings = experiment.config.settings.memory
    rows, classes = experiment.stream.train_rows(tasks), experiment.stream.tasks[tasks - 1].classes.stop
    memory = Memory(rows, torch.zeros(classes).expand(len(rows), -1), torch.full((len(rows),), classes))
    return memory.cut(experiment.stream.train_labels, settings.capacity(classes) // classes)


def dry_run_task(experiment: Experiment, number: int, group: Group) -> TaskContext:
    sizes = [len(task.classes) for task in experiment.stream.tasks[: number - 1]]
    previous = State(memory=dummy_memory(experiment, number - 1), scores=Scores([[0]] * len(sizes), task_sizes=sizes))
    return begin_task(previous, experiment.config, experiment.stream, group)


def steps_by_task(experiment: Experiment) -> Iterator[int]:
    method, group = experiment.config.method(experiment.config.settings), Group(torch.device("cpu"))
    for number, data in enumerate(experiment.stream.tasks, 1):
        method.settings = experiment.config.at_task(number).settings
        method.options = method.settings.method
        add_classes(method, len(data.classes))
        if number <= len(experiment.inherited):
            yield 0
            continue
        task = TaskContext(number, method, None, dummy_memory(experiment, number - 1), experiment.stream, group)
        steps = method.main_phase(task).steps
        task.memory = dummy_memory(experiment, number)
        closing = method.closing_phase(task)
        yield steps + (closing.steps if closing else 0)
