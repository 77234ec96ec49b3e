"""Plainer forms of the operations that onnxruntime 1.17 or OpenCV cannot load, or get wrong, as torch exports them."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from distcl.kernels.replacements import Replacements


class PortableOperations(Replacements):
    def __init__(self) -> None:
        super().__init__(
            {
                F.batch_norm: _batch_norm,
                F.conv2d: _convolution,
                F.gelu: _gelu,
                F.normalize: _normalize,
                F.scaled_dot_product_attention: _attention,
                Tensor.masked_fill: _masked_fill,
                Tensor.index_select: _index_select,
            }
        )


def _batch_norm(values: Tensor, mean: Tensor | None, variance: Tensor | None, **options: Any) -> Tensor:
    """onnxruntime 1.17 fails on a batch norm after a product of more than two dimensions."""
    if mean is None or variance is None or options["weight"] is None or options["training"]:
        return F.batch_norm(values, mean, variance, **options)
    scale, shape = options["weight"] * (variance + options["eps"]).rsqrt(), (1, -1, *[1] * (values.dim() - 2))
    return values * scale.view(shape) + (options["bias"] - mean * scale).view(shape)


def _convolution(images: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Any, **options: Any) -> Tensor:
    """OpenCV 4 gets a padded depthwise convolution of a single position wrong. Only its centre tap meets that."""
    if images.shape[-2:] == (1, 1) and weight.shape[1:] == (1, 3, 3) and rest[1:] == ((1, 1), (1, 1), len(weight)):
        return images * weight[None, :, 0, 1:2, 1:2] + (0 if bias is None else bias[None, :, None, None])
    return F.conv2d(images, weight, bias, *rest, **options)


def _gelu(values: Tensor, approximate: str = "none") -> Tensor:
    """OpenCV crashes while it tries to recognise torch's own form."""
    if approximate != "none":
        return F.gelu(values, approximate=approximate)
    half = values * 0.5
    return half + half * (values * math.sqrt(0.5)).erf()


def _normalize(values: Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12, out: None = None) -> Tensor:
    """OpenCV 4 loads torch's own form, and computes something else."""
    return values * (values.abs().pow(p).sum(dim, keepdim=True) + eps**p).pow(-1 / p)


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    """With a mask of numbers in place of one of booleans."""
    if rest and getattr(rest[0], "dtype", None) == torch.bool:
        rest = ((rest[0].float() - 1) * 1e9, *rest[1:])
    return F.scaled_dot_product_attention(query, key, value, *rest, **options)


def _masked_fill(values: Tensor, mask: Tensor, value: float) -> Tensor:
    """OpenCV 4 has no booleans. Those of a constant mask are gone once constants are folded."""
    if not math.isfinite(value):
        return values.masked_fill(mask, value)
    return values * (1 - mask.float()) + mask.float() * value


def _index_select(values: Tensor, dim: int, index: Tensor) -> Tensor:
    """OpenCV 4 misjudges the shape of a selection of columns."""
    if (values.dim(), dim) != (2, 1):
        return values.index_select(dim, index)
    return values @ (torch.arange(values.shape[1])[:, None] == index).float()
