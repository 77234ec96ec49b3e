"""The Lifelong Vision Transformer's backbone (Wang et al., CVPR 2022)."""

from typing import Annotated, Literal, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn

from distcl.config.settings import Added, Blocks, Fraction, ListOf, MlpRatio, Section, Width
from distcl.models.external_attention import external_attention
from distcl.models.layers import Backbone, TokenBatchNorm, merge_heads, split_heads, to_grid, to_tokens


class LvtNetworkSettings(Section):
    widths: ListOf[Width] = Field([128, 256, 512], min_length=1, max_length=10)
    """Channels of each stage. The grid is halved between stages."""
    depth: Blocks = 2
    """Blocks in each stage."""
    head_width: Width = 64
    """Channels of each attention head."""
    mlp_ratio: MlpRatio = 3.5
    """Hidden width of the MLPs, in stage widths."""
    dropout: Fraction = 0.1
    """In the MLPs."""
    grid: int = Field(16, ge=2)
    """The stem halves the image until its side is at most this."""
    inter_task_attention: bool = True
    """False is the paper's ablation: keys come from the input, with no bias and no penalty."""
    scale_scores: bool = True
    """Divide the normalised attention scores by the root of the head width."""
    bias_gain: Annotated[PositiveFloat, Added(1.0)] = 1
    """B is its parameter times this. It learns that many times faster, or under SGD by the square."""
    downsample: Annotated[Literal["stride", "pool"], Added("stride")] = "stride"
    """How the stem halves the image: by a convolution's stride before GELU, or by max pooling before ReLU."""
    feature_width: Annotated[Width | None, Added(None)] = None
    """Channels of a last layer that widens each token before pooling. Null: no such layer."""

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if any(width % self.head_width for width in self.widths):
            raise ValueError(f"model.widths {self.widths} must be multiples of head_width {self.head_width}")
        return self

    def build(self, image_size: int) -> "LvtBackbone":
        return LvtBackbone(self, image_size)


class InterTaskAttention(nn.Module):
    """Attention against a learned key for each position, which carries over from task to task."""

    def __init__(self, settings: LvtNetworkSettings, width: int, tokens: int) -> None:
        super().__init__()
        self.heads = width // settings.head_width
        self.scale = settings.head_width**-0.5 if settings.scale_scores else 1.0
        self.external, self.bias_gain = settings.inter_task_attention, settings.bias_gain
        self.query = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.score_norm = nn.BatchNorm2d(self.heads)
        if self.external:
            self.key = nn.Parameter(torch.randn(self.heads, tokens, settings.head_width).mul_(0.02))
            self.bias = nn.Parameter(torch.zeros(self.heads, tokens, tokens))
        else:
            self.input_key = nn.Linear(width, width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        query, value = (split_heads(layer(tokens), self.heads) for layer in (self.query, self.value))
        if self.external:
            bias = self.bias if self.bias_gain == 1 else self.bias * self.bias_gain
            attended = external_attention(query, self.key, value, self.score_norm, bias, self.scale)
        else:
            scores = self.score_norm(query @ split_heads(self.input_key(tokens), self.heads).mT)
            attended = (scores * self.scale).softmax(-1) @ value
        return self.output(merge_heads(attended))


class Block(nn.Module):
    def __init__(self, settings: LvtNetworkSettings, width: int, tokens: int) -> None:
        super().__init__()
        hidden = max(1, round(width * settings.mlp_ratio))
        self.attention = InterTaskAttention(settings, width, tokens)
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden),
            nn.GELU(),
            nn.Dropout(settings.dropout),
            nn.Linear(hidden, width, bias=False),
        )
        self.attention_norm, self.mlp_norm = TokenBatchNorm(width), TokenBatchNorm(width)
        # With gains of one, SGD diverges at the paper's learning rate.
        nn.init.zeros_(self.attention_norm.weight)
        nn.init.zeros_(self.mlp_norm.weight)

    def forward(self, grid: Tensor) -> Tensor:
        tokens = to_tokens(grid)
        tokens = tokens + self.attention_norm(self.attention(tokens))
        return to_grid(tokens + self.mlp_norm(self.mlp(tokens)), grid.shape[-1])


def _conv(channels_in: int, channels_out: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(channels_in, channels_out, 3, stride, 1, bias=False), nn.BatchNorm2d(channels_out)]


def _stem_layer(settings: LvtNetworkSettings, channels_in: int, channels_out: int, stride: int) -> list[nn.Module]:
    if settings.downsample == "stride":
        return [*_conv(channels_in, channels_out, stride), nn.GELU()]
    convolution, norm = _conv(channels_in, channels_out, 1)
    # Pooling first leaves the norm and the activation a quarter of the work.
    return [convolution, *([nn.MaxPool2d(2, ceil_mode=True)] if stride > 1 else []), norm, nn.ReLU(inplace=True)]


class LvtBackbone(Backbone):
    def __init__(self, settings: LvtNetworkSettings, image_size: int) -> None:
        super().__init__()
        side, strides = image_size, []
        while side > settings.grid:
            side = (side + 1) // 2
            strides.append(2)
        strides = [1] * (2 - len(strides)) + strides
        layers: list[nn.Module] = []
        channels = 3
        for index, stride in enumerate(strides):
            halvings_short = max(0, min(len(strides) - 1, 2) - index)
            width = max(1, settings.widths[0] >> halvings_short)
            layers += _stem_layer(settings, channels, width, stride)
            channels = width
        for stage, width in enumerate(settings.widths):
            if stage:
                layers += _conv(channels, width, 2)
                side, channels = (side + 1) // 2, width
            layers += [Block(settings, width, side**2) for _ in range(settings.depth)]
        self.width = settings.feature_width or channels
        if settings.feature_width:
            layers += [
                nn.Conv2d(channels, self.width, 1, bias=False),
                nn.BatchNorm2d(self.width),
                nn.ReLU(inplace=True),
            ]
        self.layers = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor:
        return to_tokens(self.layers(images)).mean(1)

    def external_parameters(self) -> list[nn.Parameter]:
        """Every block's key and bias."""
        attentions = [layer.attention for layer in self.layers if isinstance(layer, Block)]
        return [parameter for each in attentions if each.external for parameter in (each.key, each.bias)]
