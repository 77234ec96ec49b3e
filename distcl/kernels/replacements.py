"""Swaps other functions in for torch's while a network runs, so that networks need no change."""

from collections.abc import Callable
from typing import Any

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


class Fp32LayerNorm(Replacements):
    """As autocast does on a GPU. A CPU would sum the norm's gradients in bf16, and miss by a tenth or more."""

    def __init__(self) -> None:
        super().__init__(
            {F.layer_norm: lambda values, *rest, **options: F.layer_norm(values.float(), *rest, **options)}
        )


class NoDropout(Replacements):
    """For comparing two passes that would drop other values, as those on one worker and on two do."""

    def __init__(self) -> None:
        super().__init__(dict.fromkeys((F.dropout, F.dropout2d), lambda values, *_, **options: values))


class WithoutDropout(nn.Module):
    """Its mode is the innermost, so it also comes before a kernel that would stand in for dropout."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.training = network, network.training

    def forward(self, images: Tensor) -> Tensor:
        with NoDropout():
            return self.network(images)
