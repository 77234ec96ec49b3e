"""Rainbow Memory (Bang et al., CVPR 2021): exemplars from the surest to the least sure of each class, and CutMix."""

from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from distcl.config.keys import Values
from distcl.config.searched import Searched
from distcl.config.settings import AnySettings, Preset, Repeats
from distcl.errors import InputError
from distcl.methods.base import check_quota
from distcl.methods.er import Er, ErSettings
from distcl.methods.task import Batch, Task


class RmSettings(ErSettings):
    views: Repeats = 12
    """Augmented views of an image, whose votes measure how unsure the network is of it."""
    cutmix: Annotated[float, Searched(values=(0, 0.25, 0.5, 1))] = Field(0.5, ge=0, le=1)
    """The share of steps in which each image gets a patch of another."""


def uncertainty(votes: np.ndarray) -> np.ndarray:
    """From (images, views) predicted classes: the share of views that the commonest class did not get."""
    return 1 - (votes[:, :, None] == votes[:, None, :]).mean(2).max(1)


def evenly_spaced(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` values, at equal steps through their ranking."""
    count = min(count, len(values))
    return np.argsort(values, kind="stable")[np.arange(count) * len(values) // max(count, 1)]


def cutmix_patch(side: int, draws: Tensor, chance: float) -> Tensor:
    """A square's mask, from four uniform numbers: whether there is one, its area, and its centre."""
    half = (draws[0] < chance) * draws[1].sqrt() / 2
    inside = ((torch.arange(side, device=draws.device) + 0.5) / side - draws[2:, None]).abs() < half
    return inside[0, :, None] & inside[1]


class Rm(Er):
    revision = 1
    Options = RmSettings
    default_policy = "own"
    options: RmSettings

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        # The paper has AutoAugment. A short schedule gains nothing from such strong augmentation.
        augmentation: Values = {"augment.randaugment": 9} if preset == "paper" else {}
        return super().preset(preset, dataset) | augmentation

    @classmethod
    def check(cls, settings: AnySettings, classes: int) -> None:
        super().check(settings, classes)
        if settings.method.cutmix and settings.method.separate_passes:
            raise InputError("CutMix mixes new and replayed images, so method.separate_passes needs method.cutmix=0.")
        if settings.memory.policy == "own":
            check_quota(settings, classes)

    def loss(self, task: Task, batch: Batch) -> Tensor:
        if self.backbone.frozen or not self.options.cutmix:
            return super().loss(task, batch)
        images, draws = batch.images(), task.uniform(4 + len(batch.labels))
        patch, partners = cutmix_patch(images.shape[-1], draws[:4], self.options.cutmix), draws[4:].argsort()
        logits = self.head(task.embed(torch.where(patch, images[partners], images)))
        own, other = (
            F.cross_entropy(logits, each, reduction="none") for each in (batch.labels, batch.labels[partners])
        )
        return self.mean_loss(task, batch, own.lerp(other, patch.to(own).mean()))

    @torch.no_grad()
    def consolidate(self, task: Task) -> None:
        if self.settings.memory.policy != "own":
            return task.choose_exemplars()
        rows, quota = np.concatenate([task.memory.rows, task.rows]), task.capacity // task.classes.stop
        votes = [self.head(task.features(rows, True, view=view)).argmax(1) for view in range(self.options.views)]
        unsure = uncertainty(torch.stack(votes, 1).cpu().numpy())
        members = [task.labels[rows] == label for label in range(task.classes.stop)]
        task.keep(np.concatenate([rows[each][evenly_spaced(unsure[each], quota)] for each in members]))
