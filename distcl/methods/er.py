"""Experience replay: every batch is joined by a batch of exemplars."""

import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from distcl.config.settings import AnySettings, MethodSettings
from distcl.methods.base import Method
from distcl.methods.task import Batch, Task


class ErSettings(MethodSettings):
    replay_share: float = Field(0.5, ge=0, le=1)
    """The replayed images' share of the loss. The new ones have the rest."""
    replay_ratio: NonNegativeFloat = 1
    """Replayed images in a step, for each new one."""


class Er(Method[ErSettings]):
    revision = 1
    Options = ErSettings

    @classmethod
    def idle_settings(cls, settings: AnySettings, task: int) -> set[str]:
        return {"method.replay_share", "method.replay_ratio"} if task == 1 else set()

    def replay_size(self) -> int:
        return round(self.options.replay_ratio * self.settings.train.batch_size)

    def loss(self, task: Task, batch: Batch) -> Tensor:
        losses = F.cross_entropy(self.head(batch.features(self.backbone)), batch.labels, reduction="none")
        if len(batch.slots) == 0:
            return task.term("new", losses.mean())
        new, replay = task.term("new", losses[batch.new].mean()), task.term("replay", losses[batch.replayed].mean())
        return new.lerp(replay, self.options.replay_share)
