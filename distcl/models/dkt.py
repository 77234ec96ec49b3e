"""The Diverse Knowledge Transfer Transformer's backbone and duplex classifier (Gao et al., CVPR 2023)."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from distcl.config.settings import Depth, Fraction, MlpRatio, Section, Width
from distcl.models.layers import TaskTokenBackbone, for_each_image, merge_heads, split_heads, to_grid, to_tokens


class DktNetworkSettings(Section):
    width: Width = 384
    """Channels of a token."""
    heads: PositiveInt = 12
    """Attention heads."""
    depth: Depth = 4
    """Self-attention blocks before GKAB and SKAB."""
    mlp_ratio: MlpRatio = 4
    """Hidden width of the MLPs, in token widths."""
    stem_width: Width = 32
    """Channels of the first convolution."""
    drop_path: Fraction = 0.08
    """Stochastic depth of GKAB. It rises linearly from 0 over the blocks before."""
    general_token: bool = True
    """False is an ablation: GKAB without the task-general token."""
    old_tokens: bool = True
    """False is an ablation: SKAB without the earlier tasks' tokens."""

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.width {self.width} must be a multiple of model.heads {self.heads}")
        return self

    def build(self, image_size: int) -> "DktBackbone":
        return DktBackbone(self, image_size)


def _new_token(width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 1, width), std=0.02))


class Block(nn.Module):
    """A SAB. Given extra tokens as keys and values it is GKAB, and with one query it is SKAB."""

    def __init__(self, settings: DktNetworkSettings, drop_path: float) -> None:
        super().__init__()
        width, hidden = settings.width, max(1, round(settings.width * settings.mlp_ratio))
        self.heads, self.drop_path = settings.heads, drop_path
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Conv2d(width, hidden, 1),
            nn.BatchNorm2d(hidden),
            nn.GELU(),
            nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden),
            nn.BatchNorm2d(hidden),
            nn.GELU(),
            nn.Conv2d(hidden, width, 1),
            nn.BatchNorm2d(width),
        )

    def forward(self, tokens: Tensor, side: int) -> Tensor:
        """The first side² tokens query all of them, and only they are passed on."""
        normed = self.attention_norm(tokens)
        query = split_heads(self.query(normed[:, : side**2]), self.heads)
        key, value = (split_heads(layer(normed), self.heads) for layer in (self.key, self.value))
        attended, tokens = merge_heads(F.scaled_dot_product_attention(query, key, value)), tokens[:, : side**2]
        if side > 1:
            return self._mix(tokens, attended, side)
        # A lone token is nearly the same for all images, so the batch norms would magnify bf16's rounding of it.
        with torch.autocast(tokens.device.type, enabled=False):
            return self._mix(tokens, attended.to(self.output.weight.dtype), side)

    def _mix(self, tokens: Tensor, attended: Tensor, side: int) -> Tensor:
        tokens = tokens + self._drop(self.output(attended))
        return tokens + self._drop(to_tokens(self.mlp(to_grid(self.mlp_norm(tokens), side))))

    def _drop(self, branch: Tensor) -> Tensor:
        if not self.training or self.drop_path == 0:
            return branch
        return branch * F.dropout(branch.new_ones(branch.shape[0], 1, 1), self.drop_path)


class DktBackbone(TaskTokenBackbone):
    def __init__(self, settings: DktNetworkSettings, image_size: int) -> None:
        super().__init__()
        self.width, self.old_tokens = settings.width, settings.old_tokens
        # The published stems are for 32² and 224². Sizes between keep the first, at 8×8 tokens.
        first, patch = ((7, 2, 2), 4) if image_size >= 128 else ((3, 1, 1), max(2, image_size // 16))
        self.stem = nn.Sequential(
            nn.Conv2d(3, settings.stem_width, *first),
            nn.BatchNorm2d(settings.stem_width),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(settings.stem_width, self.width, patch, patch),
        )
        rates = [settings.drop_path * index / max(1, settings.depth) for index in range(settings.depth)]
        self.sabs = nn.ModuleList(Block(settings, rate) for rate in rates)
        self.gkab, self.skab = Block(settings, settings.drop_path), Block(settings, 0)
        for layer in (self.skab.query, self.skab.key, self.skab.value, self.skab.output):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.general_token = _new_token(self.width) if settings.general_token else None
        self.task_tokens = nn.ParameterList()

    def cancelled_biases(self) -> list[nn.Parameter]:
        """Biases that a batch norm or a softmax cancels.

        Their gradient is zero but for rounding, which AdamW would scale up into steps that differ by machine.
        """
        layers: list[Any] = [self.stem[0]]
        for block in (module for module in self.modules() if isinstance(module, Block)):
            layers += [block.key, block.mlp_norm, *(layer for layer in block.mlp if isinstance(layer, nn.Conv2d))]
        return [layer.bias for layer in layers]

    def add_task(self) -> None:
        self.task_tokens.append(_new_token(self.width))

    def patch_tokens(self, images: Tensor) -> Tensor:
        grid = self.stem(images)
        tokens, side = to_tokens(grid), grid.shape[-1]
        for block in self.sabs:
            tokens = block(tokens, side)
        if self.general_token is not None:
            tokens = torch.cat([tokens, for_each_image(self.general_token, tokens)], 1)
        return self.gkab(tokens, side)

    def pool(self, tokens: Tensor) -> Tensor:
        *older, newest = self.task_tokens
        task_tokens = torch.cat([newest, *(older if self.old_tokens else [])], 1)
        return self.skab(torch.cat([for_each_image(task_tokens, tokens), tokens], 1), 1)[:, 0]


class Head(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.norm(features))

    def absorb(self, other: "Head", keep_biases: bool) -> None:
        """Append another head's rows. Its norm is dropped."""
        weight = torch.cat([self.linear.weight, other.linear.weight]).detach()
        bias = torch.cat([self.linear.bias, other.linear.bias]).detach()
        self.linear = nn.Linear(weight.shape[1], len(weight))
        self.linear.weight = nn.Parameter(weight)
        if keep_biases:
            self.linear.bias = nn.Parameter(bias)


class DuplexClassifier(nn.Module):
    """A stability head for the earlier tasks' classes, then a plasticity head for the newest."""

    def __init__(self, width: int, duplex: bool, keep_biases: bool) -> None:
        super().__init__()
        self.width, self.duplex, self.keep_biases = width, duplex, keep_biases
        self.heads: list[Head] = nn.ModuleList()  # type: ignore[assignment]

    def add_task(self, classes: int) -> None:
        self.heads.append(Head(self.width, classes))
        if len(self.heads) > (2 if self.duplex else 1):
            self.heads[0].absorb(self.heads.pop(1), self.keep_biases or not self.duplex)

    @property
    def stability(self) -> list[Head]:
        return list(self.heads)[:-1]

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([head(features) for head in self.heads], 1)
