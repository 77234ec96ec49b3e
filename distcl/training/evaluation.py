"""Scores a method on every task so far. Each image is counted once, on any number of workers."""

from typing import NamedTuple

import numpy as np
import torch

from distcl.config.settings import MethodSettings
from distcl.data.stream import Stream
from distcl.distributed.collectives import Group
from distcl.errors import DivergedError, InputError
from distcl.methods.base import Method
from distcl.training.forward import embed


class Evaluation(NamedTuple):
    class_il: list[float]
    task_il: list[float]
    by_class: list[float | None]
    overall: float


def _percent(correct: np.ndarray) -> float:
    return 100 * int(correct.sum()) / len(correct)


@torch.no_grad()
def evaluate(method: Method[MethodSettings], stream: Stream, tasks: int, group: Group) -> Evaluation:
    method.eval()
    class_il, task_il, outcomes = [], [], []
    by_class: list[float | None] = []
    for task in stream.tasks[:tasks]:
        features = embed(method.backbone, stream.scored.images, task.scored_rows, method.settings, group)
        logits, labels = method.classify(features).cpu().numpy(), stream.scored_labels[task.scored_rows]
        if logits.shape[1] < (classes := stream.tasks[tasks - 1].classes.stop):
            raise InputError(f"The method's classify gives {logits.shape[1]} logits, and {classes} classes are known.")
        if not np.isfinite(logits).all():
            raise DivergedError(f"Training diverged: the outputs are NaN or infinite after task {tasks}.")
        correct = logits.argmax(1) == labels
        within_task = logits[:, task.classes.start : task.classes.stop].argmax(1) + task.classes.start
        class_il.append(_percent(correct))
        task_il.append(_percent(within_task == labels))
        by_class += [_percent(correct[labels == label]) if label in labels else None for label in task.classes]
        outcomes.append(correct)
    return Evaluation(class_il, task_il, by_class, _percent(np.concatenate(outcomes)))
