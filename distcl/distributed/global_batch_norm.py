"""Batch-norm statistics over the global batch. torch's SyncBatchNorm serves on a GPU, and does not run on a CPU."""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules._functions import SyncBatchNorm

from distcl.distributed.collectives import Group
from distcl.kernels.replacements import Replacements
from distcl.models.external_attention import external_attention, plain_attention


class GlobalBatchNorm(Replacements):
    """While active, every batch norm in train mode spans the group."""

    def __init__(self, group: Group) -> None:
        super().__init__({F.batch_norm: self._batch_norm, external_attention: self._attention})
        self.group = group

    def _attention(self, *args: Any) -> Tensor:
        with self:  # enter the mode again, or the batch norm inside would not be seen
            return plain_attention(*args)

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
        if values.is_cuda:
            statistics = running_mean, running_var, eps, momentum
            return SyncBatchNorm.apply(values, weight, bias, *statistics, dist.group.WORLD, self.group.size)
        with torch.no_grad():
            mean, variance, count = _global_moments(values, self.group)
            if running_mean is not None and running_var is not None:
                running_mean.lerp_(mean.to(running_mean), momentum)
                running_var.lerp_((variance * count / (count - 1)).to(running_var), momentum)
        return _Normalise.apply(values, weight, bias, mean, variance, count, eps, self.group)


def _global_moments(values: Tensor, group: Group) -> tuple[Tensor, Tensor, Tensor]:
    # The results take the type of the running statistics, which these stand in for.
    unused = values.new_zeros(2, values.shape[1], dtype=torch.promote_types(values.dtype, torch.float32))
    mean, variance = (each.double() for each in torch.batch_norm_update_stats(values, unused[0], unused[1], 0))
    # In double precision, where subtracting the squared mean loses nothing that matters.
    moments = torch.stack([mean, variance + mean**2, torch.ones_like(mean)])
    total, squares, count = group.sum(moments * (values.numel() // len(mean)))
    mean = total / count
    return mean.to(unused), (squares / count - mean**2).clamp(min=0).to(unused), count.to(unused)


class _Normalise(torch.autograd.Function):
    """Every pass over the values is one of torch's fused kernels."""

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
        ctx.save_for_backward(values, torch.ones_like(mean) if weight is None else weight, mean, variance, count)
        ctx.group, ctx.eps = group, eps
        return F.batch_norm(values, mean, variance, weight, bias, False, 0, eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, mean, variance, count = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        _, weight_gradient, bias_gradient = torch.ops.aten.native_batch_norm_backward(
            gradient, values, weight, None, None, mean, inverse_std, True, ctx.eps, [False, True, True]
        )
        scale = inverse_std * weight
        slope, shift = ctx.group.sum(torch.stack([weight_gradient, bias_gradient])) * (-scale / count)
        through_statistics = F.batch_norm(values, mean, variance, slope, shift, False, 0, ctx.eps)
        return (
            through_statistics.addcmul_(gradient, scale.view(-1, *[1] * (values.dim() - 2))),
            weight_gradient if ctx.needs_input_grad[1] else None,
            bias_gradient if ctx.needs_input_grad[2] else None,
            *[None] * 5,
        )
