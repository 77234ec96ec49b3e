"""Removes what makes two correct runs differ, so that any difference that is left is a fault."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class DoublePrecision(TorchFunctionMode):
    """In single precision, the order of a sum can move a short run's loss by 5%."""

    def __enter__(self) -> Self:
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        torch.set_default_dtype(torch.float32)
        super().__exit__(*exception)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        return result.double() if isinstance(result, Tensor) and result.dtype == torch.float32 else result
