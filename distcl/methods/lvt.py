"""LVT: "Continual Learning with Lifelong Vision Transformer" (Wang et al., CVPR 2022).

L = L_I + r(t)·L_A + α·L_r + β·L_d + γ·L_a
"""

from collections.abc import Sequence
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from distcl.config.settings import AnySettings, MethodSettings, Preset
from distcl.json_types import Values
from distcl.methods.base import Method
from distcl.methods.task import Batch, Task
from distcl.models.lvt import LvtBackbone, LvtNetworkSettings


class LvtSettings(MethodSettings):
    alpha: NonNegativeFloat = 1
    """α: weight of the cross-entropy on replayed images."""
    beta: NonNegativeFloat = 1
    """β: weight of the distillation from stored logits."""
    gamma: NonNegativeFloat = 1
    """γ: weight of the penalty on moving the external keys and biases."""
    r0: NonNegativeFloat = 0.25
    """r(2), the weight of new images on the accumulation head in task 2."""
    r_decay: NonNegativeFloat = 1
    """r(t) = r0 · (t − 1)^(−r_decay) from task 2 on."""
    temperature: PositiveFloat = 2
    """T of the distillation."""
    importance: Literal["mean_of_abs", "abs_of_mean"] = "mean_of_abs"
    """Whether the gradient's absolute value is taken before or after averaging over batches."""
    injection_head: bool = True
    """False is the paper's ablation: no L_I, and importance and confidence come from the other head."""
    accumulation_head: bool = True
    """False is the paper's ablation: one head takes every loss, and new images have weight 1."""

    @model_validator(mode="after")
    def _has_a_head(self) -> Self:
        if not (self.injection_head or self.accumulation_head):
            raise ValueError("injection_head and accumulation_head cannot both be false")
        return self

    @property
    def dual(self) -> bool:
        return self.injection_head and self.accumulation_head

    def new_task_weight(self, task: int) -> float:
        return self.r0 * (task - 1) ** -self.r_decay if task > 1 and self.accumulation_head else 1.0


def distillation(logits: Tensor, stored: Tensor, known: Tensor, temperature: float) -> Tensor:
    """T² · KL(stored ‖ current), for each image over the classes that had been seen when it was stored."""
    # Finite, so that a masked class adds 0 · 0 and not 0 · NaN.
    current, target = ((z / temperature).masked_fill(~known, -1e9).log_softmax(1) for z in (logits, stored))
    return temperature**2 * (target.exp() * (target - current)).sum(1).mean()


class Lvt(Method[LvtSettings]):
    revision = 1
    Options = LvtSettings
    Network = LvtNetworkSettings
    backbone: LvtBackbone
    importance: Tensor
    anchor: Tensor

    def __init__(self, settings: AnySettings) -> None:
        super().__init__(settings)
        self.external = self.backbone.external_parameters()
        self.register_buffer("anchor", _joined(self.external).detach())
        self.register_buffer("importance", torch.zeros_like(self.anchor))

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        values: Values = {"memory.policy": "confidence"}
        if preset == "paper":
            return values
        values |= {"model.depth": 1, "model.mlp_ratio": 2, "model.dropout": 0}
        values |= {"method.beta": 0.5, "method.gamma": 0.5, "method.r0": 1}
        if preset == "smoke":
            return values | {"model.widths": [16, 32], "model.head_width": 8, "model.grid": 4}
        return values | {
            "model.widths": [48, 96],
            "model.head_width": 24,
            "model.grid": 4 if dataset == "digits" else 8,
        }

    @classmethod
    def idle_settings(cls, settings: AnySettings, task: int) -> set[str]:
        options: LvtSettings = settings.method
        no_replay = task == 1 or settings.memory.size == 0
        no_new_weight = task == 1 or not options.accumulation_head
        idle = {
            "alpha": no_replay,
            "beta": no_replay,
            "temperature": no_replay or options.beta == 0,
            "gamma": task == 1 or not settings.model.inter_task_attention,
            "r0": no_new_weight,
            "r_decay": no_new_weight or task == 2 or options.r0 == 0,
        }
        return {f"method.{name}" for name, is_idle in idle.items() if is_idle}

    def grow(self, new_classes: int) -> None:
        super().grow(new_classes)
        if self.options.dual:
            self.injection = nn.Linear(self.backbone.width, new_classes)

    def replay_size(self) -> int:
        return self.settings.train.batch_size

    def loss(self, task: Task, batch: Batch) -> Tensor:
        options, labels = self.options, batch.labels
        features = batch.features(self.backbone)
        logits = self.head(features)
        loss = options.new_task_weight(task.number) * F.cross_entropy(logits[batch.new], labels[batch.new])
        if options.dual:
            loss = loss + self._injection_loss(task, features[batch.new], labels[batch.new])
        if len(batch.slots):
            loss = loss + options.alpha * F.cross_entropy(logits[batch.replayed], labels[batch.replayed])
        if len(batch.slots) and options.beta:
            stored, known = task.memory.stored_logits(batch.slots)
            loss = loss + options.beta * distillation(logits[batch.replayed], stored, known, options.temperature)
        if task.number > 1 and options.gamma and self.external:
            loss = loss + options.gamma * (self.importance * (_joined(self.external) - self.anchor).abs()).sum()
        return loss

    def _injection_loss(self, task: Task, features: Tensor, labels: Tensor) -> Tensor:
        if not self.options.dual:
            return F.cross_entropy(self.head(features), labels)
        return F.cross_entropy(self.injection(features), labels - task.classes.start)

    def consolidate(self, task: Task) -> None:
        def gradient(batch: Batch) -> list[Tensor]:
            loss = self._injection_loss(task, batch.features(self.backbone), batch.labels)
            signed = _joined(list(torch.autograd.grad(loss, self.external)))
            return [signed.abs() if self.options.importance == "mean_of_abs" else signed]

        if self.external:
            current = _joined(self.external).detach()
            moved = (current - self.anchor).abs().split([each.numel() for each in self.external])
            task.diagnostics["key_drift"] = torch.cat(moved[0::2]).mean().item()
            task.diagnostics["bias_drift"] = torch.cat(moved[1::2]).mean().item()
            self.importance, self.anchor = task.mean_over_batches(gradient)[0].abs(), current
        task.choose_exemplars()

    def new_class_logits(self, task: Task, features: Tensor) -> Tensor:
        return self.injection(features) if self.options.dual else super().new_class_logits(task, features)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]) if tensors else torch.zeros(0)
