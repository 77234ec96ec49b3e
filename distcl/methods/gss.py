"""Greedy Gradient-based Sample Selection (Aljundi et al., NeurIPS 2019): keep exemplars whose gradients differ."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from distcl.methods.er import Er, ErSettings
from distcl.methods.losses import cross_entropy_of
from distcl.methods.sampling import steps_per_epoch
from distcl.methods.task import BatchIndices, Task
from distcl.models.freezing import eval_mode

FIRST_SCORE = 1.0
"""Of the first images, which have nothing to be compared with. It is that of a cosine of 0."""


class GssSettings(ErSettings):
    comparisons: PositiveInt = 10
    """n: how many random groups of exemplars a new image's gradient is compared with."""
    group_size: PositiveInt = 10
    """Exemplars in each of those groups."""


def slot_to_replace(scores: np.ndarray, score: float, rng: np.random.Generator) -> int | None:
    """A score is 1 plus the highest cosine with a group's gradient, so a high one marks a redundant image."""
    weights = np.maximum(scores, 1e-12)
    slot = int(rng.choice(len(weights), p=weights / weights.sum()))
    return slot if score < 1 and rng.random() < weights[slot] / (weights[slot] + score) else None


class Gss(Er):
    revision = 1
    Options = GssSettings
    default_policy = "own"
    options: GssSettings

    def after_step(self, task: Task, step: int, drawn: BatchIndices) -> None:
        # The paper makes one pass, so each image is a candidate once: in the first epoch.
        is_due = step < steps_per_epoch(len(task.rows), self.settings.train.batch_size)
        if self.settings.memory.policy == "own" and task.capacity and is_due:
            with eval_mode(self):
                self._consider(task, np.setdiff1d(drawn.new_rows, task.memory.rows), task.generator("gss", step))

    def _consider(self, task: Task, candidates: np.ndarray, rng: np.random.Generator) -> None:
        rows, scores, size = task.memory.rows.copy(), task.memory.scores_or(FIRST_SCORE), self.options.group_size
        if len(rows) == 0 or len(candidates) == 0:
            first = rng.permutation(candidates)[: task.capacity]
            return task.keep(np.append(rows, first), np.append(scores, np.full(len(first), FIRST_SCORE)))
        shuffled = rng.permutation(rows)[: self.options.comparisons * size]
        groups = torch.stack([self._direction(task, shuffled[at : at + size]) for at in range(0, len(shuffled), size)])

        def score_of(images: np.ndarray) -> float:
            # A NaN means a divergence, which the loop reports.
            return 1 + (groups @ self._direction(task, images)).max().nan_to_num().item()

        # A gradient for each image is dear, so a full memory first judges the batch as a whole.
        if len(rows) == task.capacity and score_of(candidates) >= 1:
            return
        for row in rng.permutation(candidates):
            score = score_of(row[None])
            if len(rows) < task.capacity:
                rows, scores = np.append(rows, row), np.append(scores, score)
            elif (slot := slot_to_replace(scores, score, rng)) is not None:
                rows[slot], scores[slot] = row, score
        task.keep(rows, scores)

    def _direction(self, task: Task, rows: np.ndarray) -> Tensor:
        return F.normalize(task.gradient(cross_entropy_of(self, task.batch(rows))), dim=0)
