"""Dark Experience Replay++ (Buzzega et al., NeurIPS 2020): replay of stored logits and of labels."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from distcl.config.keys import Values
from distcl.config.searched import WEIGHT, Searched
from distcl.config.settings import Added, MethodSettings, Preset
from distcl.methods.base import Method
from distcl.methods.sampling import draw_slots
from distcl.methods.task import Batch, BatchIndices, Task

CIFAR100_RECIPE: Values = {
    "train.lr": 0.03,
    "train.milestones": [0.7, 0.9],
    "train.drop_factor": 0.2,
    "train.clip": 0,
    "method.alpha": 0.3,
    "method.separate_passes": True,
    "model.outputs": 100,
}
"""As in Mammoth, the authors' library."""


class DerppSettings(MethodSettings):
    alpha: Annotated[NonNegativeFloat, Searched(0.02, 5)] = 0.1
    """Weight of the squared error to the stored logits."""
    beta: Annotated[NonNegativeFloat, WEIGHT] = 0.5
    """Weight of the cross-entropy on a second batch of exemplars."""
    separate_passes: Annotated[bool, Added(False)] = False
    """The new images and the two batches of exemplars pass through the network apart, as in the authors' code."""


class Derpp(Method[DerppSettings]):
    revision = 1
    Options = DerppSettings
    keeps_logits = True
    default_policy = "reservoir"
    idle_in_first_task = ("alpha", "beta", "separate_passes")

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        recipe = CIFAR100_RECIPE if (preset, dataset) == ("paper", "cifar100") else {}
        return super().preset(preset, dataset) | recipe

    def add_replay(self, task: Task, draws: Iterator[BatchIndices]) -> Iterator[BatchIndices]:
        for step, draw in enumerate(draws):
            rng, held = task.generator("replay", step), task.memory.rows
            slots = np.concatenate([draw_slots(rng, len(held), len(draw.rows)) for _ in range(2)])
            rows = np.concatenate([draw.rows, held[slots]])
            yield BatchIndices(rows, slots, task.offer(draw.rows, rng))

    def loss(self, task: Task, batch: Batch) -> Tensor:
        logits = self.head(self._features(batch))
        loss = task.term("new", F.cross_entropy(logits[batch.new], batch.labels[batch.new]))
        if len(batch.slots):
            for_logits, for_labels = logits[batch.replayed].chunk(2)
            stored, known = task.memory.stored_logits(batch.slots.chunk(2)[0])
            squared_error = ((task.unadjusted(for_logits) - stored).square() * known).sum()
            loss = loss + task.term("logits", self.options.alpha * squared_error / known.sum())
            on_replayed = F.cross_entropy(for_labels, batch.labels[batch.replayed].chunk(2)[1])
            loss = loss + task.term("replay", self.options.beta * on_replayed)
        if len(batch.writes):
            task.memory.write_logits(batch.writes, task.unadjusted(logits[batch.new]))
        return loss

    def _features(self, batch: Batch) -> Tensor:
        if not (self.options.separate_passes and len(batch.slots)):
            return batch.features(self.backbone)
        size = batch.new.stop
        return torch.cat([batch.features(self.backbone, slice(at, at + size)) for at in (0, size, 2 * size)])
