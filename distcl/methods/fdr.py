"""Function Distance Regularization (Benjamin et al., ICLR 2019): keep the outputs on the exemplars where they were."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from distcl.config.searched import WEIGHT
from distcl.config.settings import MethodSettings
from distcl.methods.base import Method
from distcl.methods.task import Batch, Task


class FdrSettings(MethodSettings):
    alpha: Annotated[NonNegativeFloat, WEIGHT] = 1
    """Weight of the distance between the exemplars' probabilities now and at the end of their task."""


def function_distance(logits: Tensor, stored: Tensor, known: Tensor) -> Tensor:
    """The root of the mean squared distance. A class that came later had a probability of 0."""
    difference = logits.softmax(1) - stored.masked_fill(~known, -1e9).softmax(1)
    # A reservoir's newest exemplars have no stored outputs yet.
    return torch.linalg.vector_norm(difference * known[:, :1]) / len(logits) ** 0.5


class Fdr(Method[FdrSettings]):
    revision = 1
    Options = FdrSettings
    keeps_logits = True
    idle_in_first_task = ("alpha",)

    def replay_size(self) -> int:
        return self.settings.train.batch_size

    def loss(self, task: Task, batch: Batch) -> Tensor:
        logits = self.head(batch.features(self.backbone))
        loss = task.term("new", F.cross_entropy(logits[batch.new], batch.labels[batch.new]))
        if len(batch.slots) == 0:
            return loss
        distance = function_distance(task.unadjusted(logits[batch.replayed]), *task.memory.stored_logits(batch.slots))
        return loss + task.term("distance", self.options.alpha * distance)
