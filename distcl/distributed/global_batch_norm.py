"""Batch-norm statistics over the global batch. torch's SyncBatchNorm does not run on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from distcl.distributed.collectives import Group
from distcl.models.lvt import external_attention, plain_external_attention


class GlobalBatchNorm(TorchFunctionMode):
    """While active, every batch norm in train mode spans the group. Networks need no change for it."""

    def __init__(self, group: Group) -> None:
        super().__init__()
        self.group = group

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        if func is external_attention:  # re-enter the mode, or the batch norm inside would not be seen
            with self:
                return plain_external_attention(*args)
        return (self._batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        values: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training:
            return F.batch_norm(values, running_mean, running_var, weight, bias, False, momentum, eps)
        with torch.no_grad():
            mean, variance, count = _global_moments(values, self.group)
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(mean.to(running_mean), momentum)
                running_var.lerp_((variance * count / (count - 1)).to(running_var), momentum)
        return _Normalise.apply(values, weight, bias, mean, variance, count, eps, self.group)


def _other_dimensions(values: Tensor) -> list[int]:
    return [0, *range(2, values.dim())]


def _wide(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _global_moments(values: Tensor, group: Group) -> tuple[Tensor, Tensor, Tensor]:
    values, dimensions = _wide(values), _other_dimensions(values)
    mean = values.mean(dimensions, keepdim=True)
    variance = (values - mean).square_().mean(dimensions).double()
    mean = mean.flatten().double()
    # In double precision, where subtracting the squared mean loses nothing that matters.
    moments = torch.stack([mean, variance + mean**2, torch.ones_like(mean)])
    total, squares, count = group.sum(moments * (values.numel() // len(mean)))
    mean = total / count
    return mean.to(values), (squares / count - mean**2).clamp(min=0).to(values), count.to(values)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
        group: Group,
    ) -> Tensor:
        ctx.save_for_backward(values, weight, mean, (variance + eps).rsqrt(), count)
        ctx.group = group
        return F.batch_norm(values, mean, variance, weight, bias, False, 0, eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, mean, inverse_std, count = ctx.saved_tensors
        shape, dimensions = (1, -1, *[1] * (values.dim() - 2)), _other_dimensions(values)
        gradient = _wide(gradient)
        standard = (values - mean.view(shape)).mul_(inverse_std.view(shape))
        bias_gradient, weight_gradient = gradient.sum(dimensions), (gradient * standard).sum(dimensions)
        shift, slope = ctx.group.sum(torch.stack([bias_gradient, weight_gradient])) / count
        scale = inverse_std if weight is None else inverse_std * weight
        result = standard.mul_(-slope.view(shape)).add_(gradient).sub_(shift.view(shape)).mul_(scale.view(shape))
        return (
            result.to(values.dtype),
            weight_gradient if ctx.needs_input_grad[1] else None,
            bias_gradient if ctx.needs_input_grad[2] else None,
            *[None] * 5,
        )
