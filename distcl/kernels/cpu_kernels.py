"""Faster replacements for torch functions on a CPU.

Each applies only to tensors large enough for it to be faster.
In fp32, AMD with AVX-512 runs large linear layers as 1×1 convolutions. Other processors run 3×3 convolutions by
Winograd's method, and 1×1 as matrix products. In bf16 on AMD, attention trains as plain matrix products.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from distcl.kernels.replacements import Replacements
from distcl.kernels.tiled_attention import tiled_attention
from distcl.kernels.winograd import TILE, winograd_convolution
from distcl.models.external_attention import OverWorkers, external_attention, for_many_tokens

WINOGRAD_CHANNELS = 64
WINOGRAD_ELEMENTS = 2**18
MATRIX_CHANNELS = 128
GELU_ELEMENTS = 2**21
POOL_ELEMENTS = 2**18
DROPOUT_ELEMENTS = 2**18
LINEAR_ELEMENTS = 2**19
ATTENTION_ELEMENTS = 2**19
ATTENTION_TOKENS = 256
"""With more, the scores of a whole batch would take too much memory."""


@cache
def convolutions_outrun_products() -> bool:
    """On AMD's AVX-512 cores, oneDNN's convolutions reach over twice the rate of MKL's matrix products.

    Told from the CPU's features and not by timing, so that a machine always rounds the same way.
    """
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu["cpu_name"] and bool(cpu.get("avx512_f"))


@cache
def has_bf16() -> bool:
    """Without these instructions, bf16 is many times slower than fp32."""
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))


def _pair(value: int | str | Sequence[int]) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def _convolution(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | str | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    if groups == 1 and images.dim() == 4 and _pair(stride) == _pair(dilation) == (1, 1):
        (height, width), channels = images.shape[2:], min(weight.shape[:2])
        shape = (*weight.shape[2:], *_pair(padding))
        if shape == (1, 1, 0, 0) and channels >= MATRIX_CHANNELS:
            matrix = weight.permute(0, 2, 3, 1).flatten(1)  # so that its gradient is channels-last, as DDP expects
            return F.linear(images.permute(0, 2, 3, 1), matrix, bias).permute(0, 3, 1, 2)
        enough = channels >= WINOGRAD_CHANNELS and images.numel() >= WINOGRAD_ELEMENTS
        if shape == (3, 3, 1, 1) and enough and bias is None and height % TILE == width % TILE == 0:
            return winograd_convolution(images, weight)
    return F.conv2d(images, weight, bias, stride, padding, dilation, groups)


def _linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if values.numel() < LINEAR_ELEMENTS or min(weight.shape) < MATRIX_CHANNELS:
        return F.linear(values, weight, bias)
    column = values.reshape(1, -1, 1, values.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(column, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*values.shape[:-1], -1)


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch draws a double for each element, on one thread. Sixteen bits each are enough."""
    dropped = round(p * 2**16)
    if not training or inplace or not 0 < dropped < 2**16 or values.numel() < DROPOUT_ELEMENTS:
        return F.dropout(values, p, training, inplace)
    rng = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = rng.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    factors = np.multiply(bits >= dropped, np.float32(2**16 / (2**16 - dropped)))
    return values * torch.from_numpy(factors).view(values.shape).to(values.dtype)


def _gelu(values: Tensor, approximate: str = "none") -> Tensor:
    """oneDNN's faster kernel takes only contiguous tensors, which a permuted channels-last one is."""
    if values.dim() == 4 and values.numel() >= GELU_ELEMENTS:
        return F.gelu(values.permute(0, 2, 3, 1), approximate=approximate).permute(0, 3, 1, 2)
    return F.gelu(values, approximate=approximate)


def _max_pool(images: Tensor, side: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **rest: Any) -> Any:
    """torch's kernel always writes a 64-bit index for each result, which only a gradient needs."""
    halves = (side, stride, padding, dilation) == (2, 2, 0, 1) and images.shape[-1] % 2 == images.shape[-2] % 2 == 0
    if halves and images.dim() == 4 and images.numel() >= POOL_ELEMENTS and not images.requires_grad:
        rows = torch.maximum(images[:, :, 0::2], images[:, :, 1::2])
        return torch.maximum(rows[..., 0::2], rows[..., 1::2])
    return F.max_pool2d(images, side, stride, padding, dilation, **rest)


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    """On AMD's cores, the gradient of torch's fused attention takes six times as long in bf16 as these products do."""
    pays = query.requires_grad and query.numel() >= ATTENTION_ELEMENTS and key.shape[-2] <= ATTENTION_TOKENS
    if rest or options or not pays:
        return F.scaled_dot_product_attention(query, key, value, *rest, **options)
    return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value


class CpuKernels(Replacements):
    def __init__(self, over_workers: OverWorkers = None, bf16: bool = False) -> None:
        attention = for_many_tokens(tiled_attention, over_workers)
        super().__init__({F.dropout: _dropout, F.gelu: _gelu, F.max_pool2d: _max_pool, external_attention: attention})
        if not bf16:  # in which Winograd's transforms would round too coarsely
            self.replacements |= {F.linear: _linear} if convolutions_outrun_products() else {F.conv2d: _convolution}
        elif convolutions_outrun_products():
            self.replacements[F.scaled_dot_product_attention] = _attention
