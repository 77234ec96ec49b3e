"""iCaRL (Rebuffi et al., CVPR 2017): sigmoid distillation, herding, and the nearest class mean."""

from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from distcl.config.keys import Values
from distcl.config.searched import WEIGHT
from distcl.config.settings import AnySettings, MethodSettings, Preset
from distcl.errors import InputError
from distcl.methods.base import ALREADY_DISTILS, Method
from distcl.methods.task import Batch, Task

# Turns cosines into logits whose softmax is a usable confidence. It changes no prediction.
COSINE_SCALE = 20
CIFAR100_RECIPE: Values = {"train.lr": 0.003, "train.weight_decay": 0.001, "train.clip": 0}
"""The Mammoth library's rate of 0.3 and decay of 1e-5. It averages the loss over 100 outputs, where this sums it."""


class IcarlSettings(MethodSettings):
    distillation: Annotated[NonNegativeFloat, WEIGHT] = 1
    """Weight of the old classes' outputs, whose targets come from the previous network."""


class Icarl(Method[IcarlSettings]):
    revision = 1
    Options = IcarlSettings
    default_policy = "herding"
    idle_in_first_task = ("distillation",)
    needs_teacher = True
    declined_additions = ALREADY_DISTILS
    takes_reservoir = False
    class_means: Tensor

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        recipe = CIFAR100_RECIPE if (preset, dataset) == ("paper", "cifar100") else {}
        return super().preset(preset, dataset) | recipe

    @classmethod
    def check(cls, settings: AnySettings, classes: int) -> None:
        if settings.memory.capacity(classes) < classes:
            raise InputError(f"icarl classifies by its exemplars, so memory.size must be at least {classes}.")
        super().check(settings, classes)

    def grow(self, new_classes: int) -> None:
        super().grow(new_classes)
        self.register_buffer("class_means", torch.zeros(self.classes_by_task[-1].stop, self.backbone.width))

    def training_rows(self, task: Task) -> np.ndarray:
        return np.concatenate([task.rows, task.memory.rows])

    def loss(self, task: Task, batch: Batch) -> Tensor:
        logits, old = self.head(batch.features(self.backbone)), task.classes.start
        targets = torch.zeros_like(logits).scatter_(1, batch.labels[:, None], 1)
        if task.teacher is not None:
            targets[:, :old] = task.teacher.head(batch.features(task.teacher.backbone))[:, :old].sigmoid()
        losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(0)
        new = task.term("new", losses[old:].sum())
        return new + task.term("distillation", self.options.distillation * losses[:old].sum())

    def consolidate(self, task: Task) -> None:
        task.choose_exemplars()
        features = F.normalize(task.features(task.memory.rows))
        members = F.one_hot(torch.from_numpy(task.labels[task.memory.rows]), task.classes.stop)
        self.class_means = F.normalize(members.to(features).T @ features)

    def classify(self, features: Tensor) -> Tensor:
        return COSINE_SCALE * F.normalize(features) @ self.class_means.T
