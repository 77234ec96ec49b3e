"""The transformers that LVT's paper compares with, at its parameter counts and on a grid of about 8×8 tokens.

The paper names only the families, so each is the member whose size is nearest. All train from scratch.
"""

import math

import torch
from torch import Tensor, nn

from distcl.models.layers import to_tokens
from distcl.models.timm_backbone import Builder, from_scratch


def vit(name: str, image_size: int) -> nn.Module:
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(image_size, max(1, image_size // 8), num_classes=0, embed_dim=384, depth=9, num_heads=12)


def levit(name: str, image_size: int) -> nn.Module:
    """LeViT-192. Its stem halves the image four times, which would leave 2×2 tokens of a small one."""
    import timm
    from timm.models.levit import Stem16

    halvings = min(4, round(math.log2(image_size / 8)))
    stem = Stem16(3, 192, nn.Hardswish)
    for convolution in [each for each in stem.modules() if isinstance(each, nn.Conv2d)][: 4 - halvings]:
        convolution.stride = (1, 1)
    return timm.create_model(
        "levit_192", num_classes=0, img_size=image_size, stem_backbone=stem, stem_stride=2**halvings
    )


def coat(name: str, image_size: int) -> nn.Module:
    return from_scratch("coat_mini", image_size)


class CompactConvolutionalTransformer(nn.Module):
    """CCT-7/3×2 (Hassani et al., 2021), which timm lacks: convolutions make the tokens, and attention pools them."""

    def __init__(self, name: str, image_size: int, width: int = 256) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        self.tokenizer = nn.Sequential()
        for channels in ((3, 64), (64, width)):
            convolution = nn.Conv2d(*channels, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(convolution.weight)
            self.tokenizer.extend([convolution, nn.ReLU(), nn.MaxPool2d(3, 2, 1)])
        tokens = math.ceil(image_size / 4) ** 2
        self.positions = nn.Parameter(nn.init.trunc_normal_(torch.empty(tokens, width), std=0.2))
        self.blocks = nn.Sequential(*(Block(width, 4, mlp_ratio=2) for _ in range(7)), nn.LayerNorm(width))
        self.pooling = nn.Linear(width, 1, bias=False)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.blocks(to_tokens(self.tokenizer(images)) + self.positions)
        return (self.pooling(tokens).softmax(1) * tokens).sum(1)


TRANSFORMERS: dict[str, Builder] = {"vit": vit, "levit": levit, "coat": coat, "cct": CompactConvolutionalTransformer}
