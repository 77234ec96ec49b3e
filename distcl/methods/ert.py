"""Replay with a bag of tricks (Buzzega et al., ICPR 2020): a loss-aware balanced reservoir, a rate that decays over
the whole run, and bias correction. Their fourth trick, augmenting each replayed image anew, is distcl's rule anyway.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from distcl.config.searched import Searched
from distcl.methods.er import Er, ErSettings
from distcl.methods.sampling import shuffled, steps_per_epoch
from distcl.methods.task import Batch, BatchIndices, Phase, Task


class ErtSettings(ErSettings):
    decay: Annotated[float, Searched(values=(0.93, 0.96, 0.99, 1))] = Field(0.982, gt=0, le=1)
    """The rate falls smoothly, by this factor for each class learnt. The default leaves a sixth after 100."""
    correction_epochs: NonNegativeInt = 3
    """Passes over the memory that fit a scale and a shift for the newest task's logits. 0: no correction."""
    correction_lr: Annotated[PositiveFloat, Searched(0.01, 1)] = 0.1
    """Their learning rate."""


def eviction_chances(labels: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """High for an exemplar of a crowded class, and for one with a low loss. The two weigh the same in all."""
    crowding = np.bincount(labels)[labels]
    scores = crowding - losses * crowding.sum() / max(losses.sum(), 1e-12)
    scores = scores - scores.min() + 1e-12  # as the paper gives them, they sum to 0
    return scores / scores.sum()


class Ert(Er):
    revision = 1
    Options = ErtSettings
    default_policy = "own"
    idle_in_first_task = (*Er.idle_in_first_task, "correction_epochs", "correction_lr")
    options: ErtSettings

    def grow(self, new_classes: int) -> None:
        super().grow(new_classes)
        self.correction = nn.Parameter(torch.tensor([1.0, 0.0]))

    def main_phase(self, task: Task) -> Phase:
        phase, old, new = super().main_phase(task), task.classes.start, len(task.classes)
        return replace(phase, lr=lambda step: phase.lr(step) * self.options.decay ** (old + new * step / phase.steps))

    def image_losses(self, task: Task, batch: Batch, logits: Tensor) -> Tensor:
        losses = super().image_losses(task, batch, logits)
        self._latest_losses = losses.detach()
        return losses

    def after_step(self, task: Task, step: int, drawn: BatchIndices) -> None:
        if self.settings.memory.policy != "own" or not task.capacity:
            return
        memory, rng, new = task.memory, task.generator("reservoir", step), len(drawn.new_rows)
        rows, scores, losses = memory.rows.copy(), memory.scores_or(0), self._latest_losses.nan_to_num().tolist()
        scores[drawn.slots] = losses[new:]
        for row, loss in zip(drawn.new_rows, losses, strict=False):
            memory.offered += 1
            if row in rows:
                continue
            if len(rows) < task.capacity:
                rows, scores = np.append(rows, row), np.append(scores, loss)
            elif rng.integers(memory.offered) < task.capacity:
                slot = rng.choice(len(rows), p=eviction_chances(task.labels[rows], scores))
                rows[slot], scores[slot] = row, loss
        task.keep(rows, scores)

    def closing_phase(self, task: Task) -> Phase | None:
        epochs, rows, size = self.options.correction_epochs, task.memory.rows, self.settings.train.batch_size
        if task.number == 1 or epochs == 0 or len(rows) == 0:
            return None
        return Phase(
            "correction",
            epochs * steps_per_epoch(len(rows), size),
            shuffled(task, rows, epochs, size, "correction order"),
            lambda task, batch: F.cross_entropy(self.classify(batch.features(self.backbone)), batch.labels),
            lambda step: self.options.correction_lr,
            frozen=[self.backbone, self.head],
            in_eval_mode=[self.backbone],
        )

    def classify(self, features: Tensor) -> Tensor:
        logits, old, (scale, shift) = self.head(features), self.classes_by_task[-1].start, self.correction
        return torch.cat([logits[:, :old], scale * logits[:, old:] + shift], 1)
