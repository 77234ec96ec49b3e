"""DKT: "Diverse Knowledge Transfer Transformer for Class Incremental Learning" (Gao et al., CVPR 2023).

L = 2(1 − α)·L_bce + α·L_kd + 0.003·L_cs, where α is the old classes' share of all seen.
"""

from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from distcl.config.keys import Values
from distcl.config.searched import TEMPERATURE, WEIGHT, Searched
from distcl.config.settings import AnySettings, MethodSettings, Preset, Repeats
from distcl.methods.base import ALREADY_DISTILS, Method
from distcl.methods.dkt_presets import dkt_preset
from distcl.methods.sampling import for_task, learning_rate, repeated, shuffled, steps_per_epoch
from distcl.methods.task import Batch, BatchIndices, Phase, Task
from distcl.models.dkt import DktBackbone, DktNetworkSettings, DuplexClassifier


class DktSettings(MethodSettings):
    distillation: Annotated[NonNegativeFloat, WEIGHT] = 1
    """Multiplies α·L_kd. 0 is an ablation."""
    temperature: Annotated[PositiveFloat, TEMPERATURE] = 1
    """τ of the distillation."""
    separation: Annotated[NonNegativeFloat, Searched(values=(0, 0.001, 0.01, 0.1))] = 0.003
    """Weight of the cluster-separation loss L_cs. 0 is an ablation."""
    separation_norm: Literal["pairs", "batch"] = "pairs"
    """L_cs is divided by B², as in the authors' code, or by B, as in the paper."""
    bce_weight: Annotated[PositiveFloat, Searched(0.5, 50)] = 2
    """Multiplies (1 − α)·L_bce: 2 in the authors' code, 1 in the paper."""
    repeats: Repeats = 3
    """Views of each image under repeated augmentation."""
    duplex: bool = True
    """False is an ablation: one head, all of it trainable."""
    keep_biases: bool = True
    """Copy the biases when heads merge. The authors' code redraws them."""
    finetune_epochs: NonNegativeInt = 10
    """Epochs of balanced fine-tuning on the memory. 0 is an ablation."""
    finetune_lr: Annotated[PositiveFloat, Searched(0.00002, 0.01)] = 1e-4
    """Its constant learning rate."""
    finetune_pass: Literal["ordered", "shuffled"] = "ordered"
    """ordered: by class and without the last partial batch, as in the authors' code. shuffled: all."""
    finetune_moves_statistics: bool = True
    """The frozen blocks stay in train mode, as in the authors' code."""
    short_finetune_epochs: NonNegativeInt = 1
    """Epochs of fine-tuning in the early tasks."""
    short_finetune_until: NonNegativeInt | None = None
    """The last early task. Null: 2, 3 or 6 for tasks of 20, 10 or 5 classes, and otherwise 3."""

    def last_early_task(self, task_size: int) -> int:
        until = self.short_finetune_until
        return {20: 2, 10: 3, 5: 6}.get(task_size, 3) if until is None else until


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits).scatter_(1, labels[:, None], 1))


def distillation(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    current = (logits[:, : teacher_logits.shape[1]] / temperature).log_softmax(1)
    target = (teacher_logits / temperature).log_softmax(1)
    return temperature**2 * (target.exp() * (target - current)).mean()


def cluster_separation(features: Tensor, teacher_features: Tensor, labels: Tensor, old_classes: int) -> Tensor:
    """The mean over all pairs of the global batch."""
    is_old = labels < old_classes
    affinity = torch.where(labels[:, None] == labels, 4.0, torch.where(is_old[:, None] != is_old, -4.0, -1.0))
    return (affinity * (1 - F.normalize(features) @ F.normalize(teacher_features).T)).mean()


class Dkt(Method[DktSettings]):
    revision = 1
    Options = DktSettings
    Network = DktNetworkSettings
    needs_teacher = True
    declined_additions = ALREADY_DISTILS
    herds_augmented = True
    backbone: DktBackbone
    head: DuplexClassifier

    def __init__(self, settings: AnySettings) -> None:
        super().__init__(settings)
        self.head = DuplexClassifier(self.backbone.width, self.options.duplex, self.options.keep_biases)

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        return dkt_preset(preset, dataset)

    @classmethod
    def idle_settings(cls, settings: AnySettings, task: int) -> set[str]:
        options: DktSettings = settings.method
        idle = set(DktSettings.model_fields) - {"name", "repeats"} if task == 1 else set()
        idle |= {"keep_biases"} if task == 2 else set()
        idle |= {"temperature"} if options.distillation == 0 else set()
        idle |= {"separation_norm"} if options.separation == 0 else set()
        idle |= {"finetune_lr", "finetune_pass"} if options.finetune_epochs == 0 else set()
        return {f"method.{name}" for name in idle}

    def grow(self, new_classes: int) -> None:
        self.backbone.add_task()
        self.head.add_task(new_classes)

    def training_rows(self, task: Task) -> np.ndarray:
        return np.concatenate([task.rows, task.memory.rows])

    def main_phase(self, task: Task) -> Phase:
        rows = self.training_rows(task)
        steps = max(1, len(rows) // self.settings.train.batch_size)
        train = for_task(self.settings.train, steps)
        return Phase(
            "main",
            steps * train.epochs,
            repeated(task, rows, train.epochs, train.batch_size, self.options.repeats),
            self.loss,
            lambda step: learning_rate(train, step / steps),
            frozen=[*list(self.backbone.task_tokens)[:-1], *self.head.stability, *self.backbone.cancelled_biases()],
        )

    def loss(self, task: Task, batch: Batch) -> Tensor:
        if task.teacher is None:
            return task.term("classification", self._classification_loss(task, batch))
        options, old = self.options, task.classes.start
        teacher_features, features = batch.features(task.teacher.backbone), batch.features(self.backbone)
        logits, alpha = self.head(features), old / task.classes.stop
        separation = options.separation * (len(logits) if options.separation_norm == "batch" else 1)
        loss = task.term(
            "classification", options.bce_weight * (1 - alpha) * binary_cross_entropy(logits, batch.labels)
        )
        overlap = cluster_separation(features, teacher_features, batch.labels, old)
        loss = loss + task.term("separation", separation * overlap)
        if options.distillation:
            divergence = distillation(logits, task.teacher.head(teacher_features), options.temperature)
            loss = loss + task.term("distillation", options.distillation * alpha * divergence)
        return loss

    def _classification_loss(self, task: Task, batch: Batch) -> Tensor:
        return binary_cross_entropy(self.head(batch.features(self.backbone)), batch.labels)

    def finetune_epochs(self, task: Task) -> int:
        options = self.options
        if task.number == 1 or options.finetune_epochs == 0:
            return 0
        is_early = task.number <= options.last_early_task(len(task.classes))
        return options.short_finetune_epochs if is_early else options.finetune_epochs

    def closing_phase(self, task: Task) -> Phase | None:
        """Balanced fine-tuning: SKAB, the heads and the general token, on the memory alone."""
        epochs, rows, size = self.finetune_epochs(task), task.memory.rows, self.settings.train.batch_size
        if epochs == 0 or len(rows) == 0:
            return None
        if self.options.finetune_pass == "shuffled":
            steps = steps_per_epoch(len(rows), size)
            draws = shuffled(task, rows, epochs, size, "finetune order")
        else:
            steps = max(1, len(rows) // size)
            draws = map(BatchIndices, np.tile(np.resize(rows, (steps, size)), (epochs, 1)))
        extractor: list[nn.Module] = [self.backbone.stem, self.backbone.sabs, self.backbone.gkab]
        return Phase(
            "finetune",
            steps * epochs,
            draws,
            self._classification_loss,
            lambda step: self.options.finetune_lr,
            frozen=[*extractor, self.backbone.task_tokens, *self.backbone.cancelled_biases()],
            in_eval_mode=[] if self.options.finetune_moves_statistics else extractor,
        )
