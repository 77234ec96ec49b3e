"""Applies distcl's additions to any method, from outside its own code."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distcl.errors import InputError
from distcl.methods.additions import Additions
from distcl.methods.base import AnyMethod, discriminant_of
from distcl.methods.losses import distillation
from distcl.methods.task import Batch, Phase, Task

TURNS = 4
ROTATION_HEAD = "_head_for_rotations"
_CANNOT_ADJUST = "method.adjust_logits cannot act, because {}. Leave it out, or change that."

Loss = Callable[[Task, Batch], Tensor]


def with_additions(phase: Phase, task: Task, method: AnyMethod, additions: Additions) -> Phase:
    """The main phase, with the additions that act in its steps."""
    if additions.adjust_logits:
        phase = _with_adjusted_logits(phase, task, method)
    if additions.teacher_weight and task.teacher:
        phase = replace(phase, loss=_with_distillation(phase.loss, method, additions))
    if additions.rotations:
        phase = replace(phase, loss=_with_rotations(phase.loss, method, additions))
    return phase


def _with_adjusted_logits(phase: Phase, task: Task, method: AnyMethod) -> Phase:
    """Logit adjustment (Menon et al., ICLR 2021). Only the gap between old and new classes matters to a softmax."""
    old_share = float(np.mean(task.labels[method.training_rows(task)] < task.classes.start))

    def adjusting(step: Callable[..., Tensor], must_use_head: bool) -> Callable[..., Tensor]:
        def adjusted_step(task: Task, batch: Batch, *rest: Tensor) -> Tensor:
            with _shifted_head(task, method, _gap(task, batch, old_share)) as shifted:
                result = step(task, batch, *rest)
            if must_use_head and not shifted:
                raise InputError(
                    _CANNOT_ADJUST.format("the method's loss takes no logits of all classes from self.head")
                )
            return result

        return adjusted_step

    adjust_gradient = phase.adjust_gradient and adjusting(phase.adjust_gradient, must_use_head=False)
    return replace(phase, loss=adjusting(phase.loss, must_use_head=True), adjust_gradient=adjust_gradient)


def _gap(task: Task, batch: Batch, old_share: float) -> float:
    """The logarithm of how much commoner a new class is than an old one. `old_share` is that of `training_rows`."""
    if task.number == 1 or len(task.memory) == 0:
        return 0
    drawn = len(batch.labels) - len(batch.slots)
    if (old_images := len(batch.slots) + old_share * drawn) == 0:
        raise InputError(_CANNOT_ADJUST.format("neither replay_size nor training_rows puts exemplars in a batch"))
    return math.log((1 - old_share) * drawn / len(task.classes) * task.classes.start / old_images)


@contextmanager
def _shifted_head(task: Task, method: AnyMethod, gap: float) -> Iterator[list[Tensor]]:
    """Gives the logits that the head has made meanwhile."""
    shifted: list[Tensor] = []

    def shift(head: nn.Module, inputs: object, logits: Any) -> Any:
        if not isinstance(logits, Tensor) or logits.dim() != 2 or logits.shape[1] < task.classes.stop:
            return logits
        shifted.append(task.shift_new_classes(logits, gap))
        return shifted[-1]

    if not isinstance(method.head, nn.Module):
        raise InputError(_CANNOT_ADJUST.format("the method has no self.head"))
    with method.head.register_forward_hook(shift):
        task.logit_gap = gap
        yield shifted
        task.logit_gap = 0


def _loss_and_passes(
    loss: Loss, task: Task, batch: Batch, method: AnyMethod
) -> tuple[Tensor, list[tuple[Tensor, slice | None]]]:
    """Also gives the features that the loss had the backbone compute, each with its part of the batch."""
    passes: list[tuple[Tensor, slice | None]] = []

    def features(backbone: nn.Module, part: slice | None = None) -> Tensor:
        result = _features(batch, backbone, part)
        if backbone is method.backbone and torch.is_grad_enabled():
            passes.append((result, part))
        return result

    own = loss(task, replace(batch, features=features))
    if not passes:  # the method made images of its own, as CutMix does
        features(method.backbone)
    return own, passes


def _with_distillation(loss: Loss, method: AnyMethod, additions: Additions) -> Loss:
    """Over the old classes, on the images that the method's own loss passes through the backbone."""

    def distilling_loss(task: Task, batch: Batch) -> Tensor:
        (own, passes), teacher, old = _loss_and_passes(loss, task, batch, method), task.teacher, task.classes.start
        assert teacher
        logits = (method.head or method.classify)(torch.cat([each for each, _ in passes]))
        seen = torch.cat([_features(batch, teacher.backbone, part) for _, part in passes])
        targets = (teacher.head or teacher.classify)(seen)
        divergence = distillation(logits[:, :old], targets[:, :old], additions.teacher_temperature)
        name = "teacher" if "distillation" in task.loss_terms else "distillation"
        return own + task.term(name, additions.teacher_weight * divergence)

    return distilling_loss


def _with_rotations(loss: Loss, method: AnyMethod, additions: Additions) -> Loss:
    """Label augmentation (Lee et al., ICML 2020): a head of its own tells apart every turn of every new class."""

    def rotating_loss(task: Task, batch: Batch) -> Tensor:
        own, passes = _loss_and_passes(loss, task, batch, method)
        images = batch.images()[batch.new]
        thirds = images[: 3 * math.ceil(additions.rotations * len(images) / 3)].tensor_split(3)
        with _running_statistics_held(method.backbone):  # prediction sees only upright images
            turned = task.embed(torch.cat([each.rot90(turn, (2, 3)) for turn, each in enumerate(thirds, 1)]))
        upright_targets = TURNS * (batch.labels - task.classes.start)
        targets = [each + turn for turn, each in enumerate(upright_targets[: len(turned)].tensor_split(3), 1)]
        targets += [upright_targets[part or slice(None)] for _, part in passes]
        labels = torch.cat(targets).clamp(min=-1)  # old classes' labels are negative here, and -1 is ignored
        logits = getattr(method, ROTATION_HEAD)(torch.cat([turned, *(each for each, _ in passes)]))
        mean = F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum") / (labels >= 0).sum().clamp(min=1)
        return own + task.term("turns", additions.rotation_weight * mean)

    return rotating_loss


@contextmanager
def _running_statistics_held(backbone: nn.Module) -> Iterator[None]:
    momenta = {each: each.momentum for each in backbone.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)}
    for norm in momenta:
        norm.momentum = 0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


def add_rotation_head(method: AnyMethod, new_classes: int) -> None:
    """It is part of the method during the main phase alone, so that it is trained, and stored with unfinished tasks."""
    method.add_module(ROTATION_HEAD, nn.Linear(method.backbone.width, TURNS * new_classes))


def _features(batch: Batch, backbone: nn.Module, part: slice | None) -> Tensor:
    return batch.features(backbone) if part is None else batch.features(backbone, part)


def average_with_teacher(task: Task, method: AnyMethod, share: float) -> None:
    """Batch-norm statistics move too. What the backbone has gained in this task stays as it is."""
    if task.teacher and share:
        earlier = task.teacher.backbone.state_dict()
        for name, own in method.backbone.state_dict().items():
            if own.is_floating_point() and name in earlier and earlier[name].shape == own.shape:
                own.lerp_(earlier[name], share)


def update_discriminant(task: Task, method: AnyMethod, exemplars: np.ndarray) -> None:
    """`exemplars` are those that the task trained on. With its own images, they show how the features have drifted."""
    if discriminant := discriminant_of(method):
        rows = np.concatenate([task.rows, exemplars])
        features = task.features(rows)
        if task.teacher:
            discriminant.follow_drift(task.features(rows, backbone=task.teacher.backbone), features)
        labels = torch.from_numpy(task.labels[task.rows]).to(features.device)
        discriminant.add_classes(features[: len(labels)], labels)
