"""Swaps other functions in for torch's while a network runs, so that networks need no change."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Replacements(TorchFunctionMode):
    def __init__(self, replacements: dict[Callable[..., Any], Callable[..., Any]]) -> None:
        super().__init__()
        self.replacements = replacements

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        return (self.replacements.get(func, func) if args else func)(*args, **(kwargs or {}))


class CpuBf16Corrections(Replacements):
    def __init__(self) -> None:
        super().__init__({F.layer_norm: _layer_norm_in_fp32, F.conv2d: _convolution})


def _layer_norm_in_fp32(values: Tensor, *rest: Any, **options: Any) -> Tensor:
    """As autocast does on a GPU. A CPU would sum the norm's gradients in bf16, and miss by a tenth or more."""
    return F.layer_norm(values.float(), *rest, **options)


def _convolution(
    images: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, *rest: Any, **options: Any
) -> Tensor:
    """In bf16, oneDNN gives a garbage gradient for a convolution that strides over a single position."""
    if images.shape[-2:] != (1, 1) or stride in (1, (1, 1)):
        return F.conv2d(images, weight, bias, stride, *rest, **options)
    with torch.autocast("cpu", enabled=False):
        return F.conv2d(images.float(), weight, bias, stride, *rest, **options)


class NoDropout(Replacements):
    """Turns dropout off, to compare passes that would drop different values, as on one worker and on two."""

    def __init__(self) -> None:
        super().__init__(dict.fromkeys((F.dropout, F.dropout2d), lambda values, *_, **options: values))


class WithoutDropout(nn.Module):
    """Runs a network with `NoDropout` as the innermost mode, so that it also overrides a faster dropout kernel."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.training = network, network.training

    def forward(self, images: Tensor) -> Tensor:
        with NoDropout():
            return self.network(images)
