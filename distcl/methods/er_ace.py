"""ER-ACE (Caccia et al., ICLR 2022): replay in which new images do not push down the classes that are absent."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distcl.config.settings import AnySettings
from distcl.methods.er import Er
from distcl.methods.task import Batch, Task

COSINE_SCALE = 10


class CosineHead(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        linear.bias.requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        return COSINE_SCALE * F.normalize(features) @ F.normalize(self.linear.weight).T


class ErAce(Er):
    revision = 1
    highest_label: Tensor

    def __init__(self, settings: AnySettings) -> None:
        super().__init__(settings)
        self.register_buffer("highest_label", torch.tensor(0))

    def grow(self, new_classes: int) -> None:
        self.head = self.head and self.head.linear
        super().grow(new_classes)
        self.head = CosineHead(self.head)

    def image_losses(self, task: Task, batch: Batch, logits: Tensor) -> Tensor:
        labels, outputs = batch.labels[batch.new], torch.arange(logits.shape[1], device=logits.device)
        self.highest_label.clamp_(min=labels.max())
        competing = (outputs == labels[:, None]).any(0) | (outputs >= self.highest_label)
        masked = torch.cat([logits[batch.new].masked_fill(~competing, -1e9), logits[batch.replayed]])
        return super().image_losses(task, batch, masked)
