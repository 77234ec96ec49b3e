"""LVT: "Continual Learning with Lifelong Vision Transformer" (Wang et al., CVPR 2022).

L = L_I + r(t)·L_A + α·L_r + β·L_d + γ·L_a
"""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from distcl.config.keys import Values
from distcl.config.searched import TEMPERATURE, WEIGHT, Searched
from distcl.config.settings import Added, AnySettings, MethodSettings, Preset
from distcl.methods.base import Method
from distcl.methods.losses import distillation
from distcl.methods.lvt_presets import lvt_preset
from distcl.methods.task import Batch, Task
from distcl.models.lvt import LvtBackbone, LvtNetworkSettings


class LvtSettings(MethodSettings):
    alpha: Annotated[NonNegativeFloat, WEIGHT] = 1
    """α: weight of the cross-entropy on replayed images."""
    beta: Annotated[NonNegativeFloat, WEIGHT] = 1
    """β: weight of the distillation."""
    gamma: Annotated[NonNegativeFloat, Searched(values=(0, 0.1, 1, 10))] = 1
    """γ: weight of the penalty on moving the external keys and biases."""
    r0: Annotated[NonNegativeFloat, Searched(0.01, 5)] = 0.25
    """r(2), the weight of new images on the accumulation head in task 2."""
    r_decay: Annotated[NonNegativeFloat, Searched(values=(0, 0.5, 1))] = 1
    """r(t) = r0 · (t − 1)^(−r_decay) from task 2 on."""
    temperature: Annotated[PositiveFloat, TEMPERATURE] = 2
    """T of the distillation."""
    importance: Literal["mean_of_abs", "abs_of_mean"] = "mean_of_abs"
    """Whether the gradient's absolute value is taken before or after averaging over batches."""
    injection_head: bool = True
    """False is the paper's ablation: no L_I, and importance and confidence come from the other head."""
    accumulation_head: bool = True
    """False is the paper's ablation: one head takes every loss, and new images have weight 1."""
    replay_ratio: Annotated[PositiveFloat, Added(1.0)] = 1
    """Replayed images in a step, for each new one."""
    distil_from: Annotated[Literal["stored_logits", "teacher"], Added("stored_logits"), Searched()] = "stored_logits"  # type: ignore[assignment]
    """teacher goes beyond the paper: in place of L_d, distil from the previous task's network, with β and T."""

    @model_validator(mode="after")
    def _has_a_head(self) -> Self:
        if not (self.injection_head or self.accumulation_head):
            raise ValueError("injection_head and accumulation_head cannot both be false")
        return self

    @property
    def dual(self) -> bool:
        return self.injection_head and self.accumulation_head

    def teacher_weight_and_temperature(self) -> tuple[float, float]:
        return self.beta, self.temperature

    def new_task_weight(self, task: int) -> float:
        return self.r0 * (task - 1) ** -self.r_decay if task > 1 and self.accumulation_head else 1.0


class Lvt(Method[LvtSettings]):
    revision = 1
    Options = LvtSettings
    Network = LvtNetworkSettings
    declined_additions: ClassVar = {
        "teacher_weight": "lvt has method.beta for that",
        "teacher_temperature": "lvt has method.temperature for that",
    }
    backbone: LvtBackbone
    importance: Tensor
    anchor: Tensor

    def __init__(self, settings: AnySettings) -> None:
        super().__init__(settings)
        self.external = self.backbone.external_parameters()
        self.register_buffer("anchor", _joined(self.external).detach())
        self.register_buffer("importance", torch.zeros_like(self.anchor))
        self.keeps_logits = self.options.beta > 0 and self.options.distil_from == "stored_logits"

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        # A user's subclass builds on the paper's LVT, as other methods build on theirs.
        return lvt_preset(preset, dataset, improved=cls is Lvt)

    @classmethod
    def idle_settings(cls, settings: AnySettings, task: int) -> set[str]:
        options: LvtSettings = settings.method
        no_replay = task == 1 or settings.memory.size == 0
        no_new_weight = task == 1 or not options.accumulation_head
        no_targets = task == 1 if options.distil_from == "teacher" else no_replay
        idle = {
            "alpha": no_replay,
            "replay_ratio": no_replay,
            "beta": no_targets,
            "temperature": no_targets or options.beta == 0,
            "distil_from": options.beta == 0,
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
        return math.ceil(self.options.replay_ratio * self.settings.train.batch_size)

    def loss(self, task: Task, batch: Batch) -> Tensor:
        options, labels = self.options, batch.labels
        features = batch.features(self.backbone)
        logits = self.head(features)
        on_new = F.cross_entropy(logits[batch.new], labels[batch.new])
        loss = task.term("new", options.new_task_weight(task.number) * on_new)
        if options.dual:
            loss = loss + task.term("injection", self._injection_loss(task, features[batch.new], labels[batch.new]))
        if len(batch.slots):
            on_replayed = F.cross_entropy(logits[batch.replayed], labels[batch.replayed])
            loss = loss + task.term("replay", options.alpha * on_replayed)
        if len(batch.slots) and self.keeps_logits:
            stored, known = task.memory.stored_logits(batch.slots)
            divergence = distillation(task.unadjusted(logits[batch.replayed]), stored, options.temperature, known)
            loss = loss + task.term("distillation", options.beta * divergence)
        if len(batch.writes):
            task.memory.write_logits(batch.writes, task.unadjusted(logits[batch.new]))
        if task.number > 1 and options.gamma and self.external:
            drift = (self.importance * (_joined(self.external) - self.anchor).abs()).sum()
            loss = loss + task.term("attention", options.gamma * drift)
        return loss

    def _injection_loss(self, task: Task, features: Tensor, labels: Tensor) -> Tensor:
        if not self.options.dual:
            return F.cross_entropy(self.head(features), labels)
        return F.cross_entropy(self.injection(features), labels - task.classes.start)

    def consolidate(self, task: Task) -> None:
        self._anchor_attention(task)
        task.choose_exemplars()

    def _anchor_attention(self, task: Task) -> None:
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

    def new_class_logits(self, task: Task, features: Tensor) -> Tensor:
        return self.injection(features) if self.options.dual else super().new_class_logits(task, features)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]) if tensors else torch.zeros(0)
