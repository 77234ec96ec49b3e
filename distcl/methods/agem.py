"""Averaged GEM (Chaudhry et al., ICLR 2019): no step may raise the loss on a batch of exemplars, to first order."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from distcl.config.settings import MethodSettings
from distcl.methods.base import Method
from distcl.methods.losses import cross_entropy_of
from distcl.methods.task import Batch, Task


class AgemSettings(MethodSettings):
    replay_ratio: PositiveFloat = 1
    """Exemplars in the reference batch, for each new image."""


def project(gradient: Tensor, reference: Tensor) -> Tensor:
    """The nearest vector that makes no obtuse angle with the reference."""
    squared_length = reference.dot(reference).clamp(min=torch.finfo(reference.dtype).tiny)
    return gradient - gradient.dot(reference).clamp(max=0) / squared_length * reference


class Agem(Method[AgemSettings]):
    revision = 1
    Options = AgemSettings
    idle_in_first_task = ("replay_ratio",)

    def replay_size(self) -> int:
        return max(1, round(self.options.replay_ratio * self.settings.train.batch_size))

    def loss(self, task: Task, batch: Batch) -> Tensor:
        return cross_entropy_of(self, batch, batch.new)

    def adjust_gradient(self, task: Task, batch: Batch, gradient: Tensor) -> Tensor:
        if len(batch.slots) == 0:
            return gradient
        return project(gradient, task.gradient(task.term("reference", cross_entropy_of(self, batch, batch.replayed))))
