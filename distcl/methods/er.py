"""Experience replay: every batch is joined by a batch of exemplars."""

from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from distcl.config.searched import Searched
from distcl.config.settings import Added, MethodSettings
from distcl.methods.base import Method
from distcl.methods.task import Batch, Task


class ErSettings(MethodSettings):
    replay_share: Annotated[float, Searched(values=(0.2, 0.35, 0.5, 0.65, 0.8))] = Field(0.5, ge=0, le=1)
    """The replayed images' share of the loss. The new ones have the rest."""
    replay_ratio: NonNegativeFloat = 1
    """Replayed images in a step, for each new one."""
    separate_passes: Annotated[bool, Added(False)] = False
    """New and replayed images pass through the network apart, so that batch norm sees each group alone."""
    sum_losses: Annotated[bool, Added(False)] = False
    """Double the loss of a step that replays. With equal shares, that adds the two mean losses."""


class Er(Method[ErSettings]):
    revision = 1
    Options = ErSettings
    idle_in_first_task: ClassVar[tuple[str, ...]] = ("replay_share", "replay_ratio", "separate_passes", "sum_losses")

    def replay_size(self) -> int:
        return round(self.options.replay_ratio * self.settings.train.batch_size)

    def loss(self, task: Task, batch: Batch) -> Tensor:
        return self.mean_loss(task, batch, self.image_losses(task, batch, self.head(self.step_features(batch))))

    def mean_loss(self, task: Task, batch: Batch, losses: Tensor) -> Tensor:
        if len(batch.slots) == 0:
            return task.term("new", losses.mean())
        new, replay = task.term("new", losses[batch.new].mean()), task.term("replay", losses[batch.replayed].mean())
        mean = new.lerp(replay, self.options.replay_share)
        return 2 * mean if self.options.sum_losses else mean

    def step_features(self, batch: Batch) -> Tensor:
        if self.options.separate_passes and len(batch.slots):
            return torch.cat([batch.features(self.backbone, part) for part in (batch.new, batch.replayed)])
        return batch.features(self.backbone)

    def image_losses(self, task: Task, batch: Batch, logits: Tensor) -> Tensor:
        """One for each image."""
        return F.cross_entropy(logits, batch.labels, reduction="none")
