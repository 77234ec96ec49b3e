"""DyTox (Douillard et al., CVPR 2022), with one memory for all workers: a token and a head for each task.

L = (1 − α)·L_bce + α·L_kd + λ·L_div, where α is the old classes' share of all seen.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from distcl.config.keys import Values
from distcl.config.searched import Searched
from distcl.config.settings import AnySettings, MethodSettings, Preset
from distcl.methods.base import ALREADY_DISTILS, Method
from distcl.methods.dkt import binary_cross_entropy, distillation
from distcl.methods.dkt_presets import ADAMW_AND_HERDING, dkt_benchmark
from distcl.methods.losses import new_or_old
from distcl.methods.sampling import shuffled, steps_per_epoch
from distcl.methods.task import Batch, Phase, Task
from distcl.models.dkt import Head
from distcl.models.dytox import DytoxBackbone, DytoxNetworkSettings, TaskHeads

_LAPTOP: Values = {"model.width": 48, "model.heads": 4, "model.depth": 1, "model.mlp_ratio": 2, "train.lr": 1e-3}
_PRESETS: dict[Preset, Values] = {
    "paper": {
        "train.epochs": 500,
        "train.batch_size": 128,
        "train.lr": 5e-4,
        "train.warmup_epochs": 5,
        "augment.randaugment": 9,
    },
    "medium": _LAPTOP | {"method.finetune_lr": 1e-3, "method.finetune_epochs": 10},
    "small": _LAPTOP | {"train.epochs": 10, "method.finetune_lr": 1e-3, "method.finetune_epochs": 10},
    "smoke": _LAPTOP | {"model.width": 16, "method.finetune_epochs": 1},
}


class DytoxSettings(MethodSettings):
    divergence: Annotated[NonNegativeFloat, Searched(0.01, 1)] = 0.1
    """λ: weight of a head, on the newest token alone, that takes all old classes for one."""
    finetune_epochs: NonNegativeInt = 20
    """Epochs of balanced fine-tuning on the memory, with the self-attention blocks frozen."""
    finetune_lr: Annotated[PositiveFloat, Searched(0.00002, 0.01)] = 5e-5
    """Its constant learning rate."""


class Dytox(Method[DytoxSettings]):
    revision = 1
    Options = DytoxSettings
    idle_in_first_task = ("divergence", "finetune_epochs", "finetune_lr")
    Network = DytoxNetworkSettings
    needs_teacher = True
    declined_additions = ALREADY_DISTILS
    backbone: DytoxBackbone

    def __init__(self, settings: AnySettings) -> None:
        super().__init__(settings)
        self.head = TaskHeads()

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        return ADAMW_AND_HERDING | dkt_benchmark(preset, dataset) | _PRESETS[preset]

    def grow(self, new_classes: int) -> None:
        self.backbone.add_task()
        self.head.append(Head(self.backbone.token_width, new_classes))
        self.divergence = Head(self.backbone.token_width, new_classes + 1)

    def training_rows(self, task: Task) -> np.ndarray:
        return np.concatenate([task.rows, task.memory.rows])

    def main_phase(self, task: Task) -> Phase:
        return replace(super().main_phase(task), frozen=[*list(self.backbone.task_tokens)[:-1], *list(self.head)[:-1]])

    def loss(self, task: Task, batch: Batch) -> Tensor:
        features, alpha = batch.features(self.backbone), task.classes.start / task.classes.stop
        logits = self.head(features)
        loss = task.term("classification", (1 - alpha) * binary_cross_entropy(logits, batch.labels))
        if task.teacher is None:
            return loss
        targets = task.teacher.head(batch.features(task.teacher.backbone))
        loss = loss + task.term("distillation", alpha * distillation(logits, targets, temperature=1))
        newest = self.divergence(features[:, -self.backbone.token_width :])
        divergence = F.cross_entropy(newest, new_or_old(batch.labels, task.classes.start))
        return loss + task.term("divergence", self.options.divergence * divergence)

    def closing_phase(self, task: Task) -> Phase | None:
        epochs, rows, size = self.options.finetune_epochs, task.memory.rows, self.settings.train.batch_size
        if task.number == 1 or epochs == 0 or len(rows) == 0:
            return None
        return Phase(
            "finetune",
            epochs * steps_per_epoch(len(rows), size),
            shuffled(task, rows, epochs, size, "finetune order"),
            lambda task, batch: binary_cross_entropy(self.head(batch.features(self.backbone)), batch.labels),
            lambda step: self.options.finetune_lr,
            frozen=[self.backbone.patches, self.backbone.positions, self.backbone.sabs],
        )
