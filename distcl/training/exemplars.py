"""Chooses the exemplars of a task's classes, by a policy that gives each class a quota."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from distcl.config.settings import MethodSettings
from distcl.memory.policies import by_herding, by_merit, log_odds
from distcl.methods.base import Method
from distcl.methods.task import Task


def select(
    method: Method[MethodSettings], task: Task, ids: np.ndarray, features: Tensor | None, quota: int
) -> np.ndarray:
    """`ids` and `features` are those of the task's rows. The random policy needs no features."""
    labels = task.labels[task.rows]
    rank: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    if features is None:
        rank, merit = by_merit, task.generator("exemplars").random(len(ids))
    elif method.settings.memory.policy == "herding":
        rank, merit = by_herding, features.cpu().numpy()
    else:
        logits = method.new_class_logits(task, features).cpu()
        rank, merit = by_merit, log_odds(logits, torch.from_numpy(labels - task.classes.start)).numpy()
    members = [np.flatnonzero(labels == label) for label in task.classes]
    return task.rows[np.concatenate([each[rank(merit[each], ids[each], quota)] for each in members])]
