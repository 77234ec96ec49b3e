"""DyTox's backbone (Douillard et al., CVPR 2022): ConViT's blocks, then one block that each task's token queries."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from distcl.config.settings import Depth, MlpRatio, Width
from distcl.models.layers import NetworkSettings, TaskTokenBackbone, for_each_image, merge_heads, split_heads, to_tokens

PAPER_WIDTH = 384


class DytoxNetworkSettings(NetworkSettings):
    width: Width = PAPER_WIDTH
    """Channels of a token."""
    heads: PositiveInt = 12
    """Attention heads."""
    depth: Depth = 5
    """Self-attention blocks before the task-attention block."""
    mlp_ratio: MlpRatio = 4
    """Hidden width of the MLPs, in token widths."""

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.width {self.width} must be a multiple of model.heads {self.heads}")
        return self

    def build(self, image_size: int) -> "DytoxBackbone":
        return DytoxBackbone(self, image_size)


def _small_normal(*shape: int, width: int = PAPER_WIDTH) -> nn.Parameter:
    """The paper's 0.02 suits its own width. A narrow network would hardly pass a signal on."""
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02 * math.sqrt(PAPER_WIDTH / width)))


class _Block(nn.Module):
    def __init__(self, settings: DytoxNetworkSettings) -> None:
        super().__init__()
        width, hidden, self.heads = settings.width, max(1, round(settings.width * settings.mlp_ratio)), settings.heads
        self.norm, self.output = nn.LayerNorm(width, 1e-6), nn.Linear(width, width)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, 1e-6), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.weight = _small_normal(*layer.weight.shape, width=width)
                layer.bias = None if layer.bias is None else nn.Parameter(torch.zeros_like(layer.bias))

    def project(self, tokens: Tensor, queries: int) -> list[Tensor]:
        """Queries from the first tokens, and keys and values from all."""
        normed = self.norm(tokens)
        parts = self.query(normed[:, :queries]), self.key(normed), self.value(normed)
        return [split_heads(each, self.heads) for each in parts]

    def finish(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = tokens + self.output(merge_heads(attended))
        return tokens + self.mlp(tokens)


class GatedPositionalBlock(_Block):
    """Each head blends attention by content with attention by position, which starts as one tap of a convolution."""

    offsets: Tensor

    def __init__(self, settings: DytoxNetworkSettings, side: int) -> None:
        super().__init__(settings)
        places = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1).float()
        steps = places - places[:, None]
        self.register_buffer("offsets", torch.cat([steps, steps.square().sum(2, True)], 2), persistent=False)
        self.gate, self.position = nn.Parameter(torch.ones(self.heads, 1, 1)), _small_normal(self.heads, 3)
        taps = torch.arange(kernel := math.isqrt(self.heads)) - kernel // 2
        with torch.no_grad():
            self.position[: kernel**2] = F.pad(2 * torch.cartesian_prod(taps, taps), (0, 1), value=-1)
            nn.init.eye_(self.value.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.project(tokens, tokens.shape[1])
        by_position, share = (self.offsets @ self.position.T).permute(2, 0, 1).softmax(2), self.gate.sigmoid()
        by_content = F.scaled_dot_product_attention(query, key, value)
        return self.finish(tokens, (1 - share) * by_content + (share * by_position) @ value)


class TaskAttentionBlock(_Block):
    def forward(self, task_tokens: Tensor, patches: Tensor) -> Tensor:
        """Each task's token sees itself and the patches. The patches' keys are computed once for all tasks."""
        tasks = task_tokens.shape[1]
        itself = torch.eye(tasks, dtype=torch.bool, device=patches.device)
        query, key, value = self.project(torch.cat([task_tokens, patches], 1), tasks)
        visible = F.pad(itself, (0, patches.shape[1]), value=True)
        return self.finish(task_tokens, F.scaled_dot_product_attention(query, key, value, visible))


class DytoxBackbone(TaskTokenBackbone):
    """Its features are those of every task, side by side."""

    def __init__(self, settings: DytoxNetworkSettings, image_size: int) -> None:
        super().__init__()
        patch = 16 if image_size >= 128 else max(4, image_size // 8)
        side, self.token_width, self.width = image_size // patch, settings.width, 0
        self.patches, self.positions = (
            nn.Conv2d(3, settings.width, patch, patch),
            _small_normal(side**2, settings.width),
        )
        self.sabs = nn.Sequential(*(GatedPositionalBlock(settings, side) for _ in range(settings.depth)))
        self.tab, self.task_tokens = TaskAttentionBlock(settings), nn.ParameterList()

    def add_task(self) -> None:
        self.task_tokens.append(_small_normal(1, 1, self.token_width))
        self.width += self.token_width

    def patch_tokens(self, images: Tensor) -> Tensor:
        return self.sabs(to_tokens(self.patches(images)) + self.positions)

    def pool(self, tokens: Tensor) -> Tensor:
        return self.tab(for_each_image(torch.cat(list(self.task_tokens), 1), tokens), tokens).flatten(1)


class TaskHeads(nn.ModuleList):
    """Each head classifies its own task's part of the features."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([head(part) for head, part in zip(self, features.chunk(len(self), 1), strict=True)], 1)
