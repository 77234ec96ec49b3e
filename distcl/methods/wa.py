"""Weight Aligning (Zhao et al., CVPR 2020): distillation, then new classes' weights take the old ones' size."""

from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from distcl.config.searched import TEMPERATURE, Searched
from distcl.config.settings import MethodSettings
from distcl.methods.base import ALREADY_DISTILS, Method
from distcl.methods.task import Batch, Task


class WaSettings(MethodSettings):
    temperature: Annotated[PositiveFloat, TEMPERATURE] = 2
    """T of the distillation."""
    nonnegative: Annotated[bool, Searched()] = True
    """Clip the head's weights at 0 after each step, so that a row's length says more about its logit."""


class Wa(Method[WaSettings]):
    revision = 1
    Options = WaSettings
    default_policy = "herding"
    idle_in_first_task = ("temperature",)
    needs_teacher = True
    declined_additions = ALREADY_DISTILS

    def grow(self, new_classes: int) -> None:
        super().grow(new_classes)
        self.head.bias.requires_grad_(False).zero_()

    def training_rows(self, task: Task) -> np.ndarray:
        return np.concatenate([task.rows, task.memory.rows])

    def loss(self, task: Task, batch: Batch) -> Tensor:
        self._clip_weights()
        logits, old = self.head(batch.features(self.backbone)), task.classes.start
        old_share, temperature = old / task.classes.stop, self.options.temperature
        loss = task.term("classification", (1 - old_share) * F.cross_entropy(logits, batch.labels))
        if task.teacher is None:
            return loss
        targets = (task.teacher.head(batch.features(task.teacher.backbone))[:, :old] / temperature).softmax(1)
        return loss + task.term("distillation", old_share * F.cross_entropy(logits[:, :old] / temperature, targets))

    @torch.no_grad()
    def consolidate(self, task: Task) -> None:
        self._clip_weights()
        old, new = self.head.weight[: task.classes.start], self.head.weight[task.classes.start : task.classes.stop]
        if len(old):
            new *= (factor := old.norm(dim=1).mean() / new.norm(dim=1).mean())
            task.diagnostics["alignment"] = factor.item()
        task.choose_exemplars()

    @torch.no_grad()
    def _clip_weights(self) -> None:
        if self.options.nonnegative:
            self.head.weight.clamp_(min=0)
