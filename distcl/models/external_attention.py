"""LVT's attention, softmax((norm(QKᵀ) + B) · scale) · V, in which all images share K and B.

Batch norm would need all scores at once. But their mean and variance follow from the queries' and keys' own
moments, and the softmax cancels its shift, so it can be folded into the keys as one factor for each head.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary

OverWorkers = Callable[[Tensor], Tensor] | None
"""Sums a tensor over the workers that share a batch. None if there is only one."""
FOLDED_TOKENS = 128
"""For fewer, the norm costs less than the operations that folding adds."""


def external_attention(
    query: Tensor, key: Tensor, value: Tensor, norm: nn.BatchNorm2d, bias: Tensor, scale: float
) -> Tensor:
    if torch.compiler.is_compiling():
        attention = plain_attention if torch.compiler.is_exporting() else folded_attention
        return attention(query, key, value, norm, bias, scale)
    if has_torch_function_unary(query):  # a faster kernel may stand in
        return handle_torch_function(external_attention, (query,), query, key, value, norm, bias, scale)
    return plain_attention(query, key, value, norm, bias, scale)


def for_many_tokens(folded: Callable[..., Tensor], over_workers: OverWorkers) -> Callable[..., Tensor]:
    """A stand-in for `external_attention` that uses a kernel with the norm folded, where that pays."""

    def attention(query: Tensor, key: Tensor, *rest: Any) -> Tensor:
        if key.shape[1] < FOLDED_TOKENS:
            return external_attention(query, key, *rest)
        return folded(query, key, *rest, over_workers)

    return attention


def plain_attention(
    query: Tensor, key: Tensor, value: Tensor, norm: nn.BatchNorm2d, bias: Tensor, scale: float
) -> Tensor:
    return torch.add(bias * scale, norm(query @ key.mT), alpha=scale).softmax(-1) @ value


def folded_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    norm: nn.BatchNorm2d,
    bias: Tensor,
    scale: float,
    over_workers: OverWorkers = None,
) -> Tensor:
    # Cast before it is expanded, or autocast would copy it for each image.
    keys = folded_key(query, key, norm, over_workers).to(query.dtype).expand(query.shape[0], -1, -1, -1)
    return F.scaled_dot_product_attention(query, keys, value, (bias * scale)[None], scale=scale)


def folded_key(query: Tensor, key: Tensor, norm: Any, over_workers: OverWorkers = None) -> Tensor:
    """The key whose scores are the normalised ones, but for a shift. In train mode it moves the norm's statistics."""
    if not norm.training:
        return key * (norm.weight * (norm.running_var + norm.eps).rsqrt())[:, None, None]
    with torch.autocast(query.device.type, enabled=False):  # the variance is a difference of large sums
        folded, mean, variance = _FoldedKey.apply(query, key, norm.weight, norm.eps, over_workers)
    norm.num_batches_tracked.add_(1)
    torch._foreach_lerp_([norm.running_mean, norm.running_var], [mean.flatten(), variance.flatten()], norm.momentum)
    return folded


class _FoldedKey(torch.autograd.Function):
    """Also gives the scores' mean and unbiased variance. Autograd's own derivative would take twice the launches."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, weight: Tensor, eps: float, over_workers: OverWorkers
    ) -> tuple[Tensor, Tensor, Tensor]:
        count: Tensor | int = query.shape[0] * query.shape[2] * key.shape[1]
        ctx.dtype, query = query.dtype, query.to(key.dtype, memory_format=torch.contiguous_format).contiguous()
        # One product for each image: a single long one would leave most of a GPU idle.
        query_gram, key_gram = (query.mT @ query).sum(0), key.mT @ key
        query_sum, key_sum = query.sum((0, 2))[:, None], key.sum(1, keepdim=True)
        sums = torch.stack([query_sum @ key_sum.mT, query_gram.flatten(1)[:, None] @ key_gram.flatten(1)[:, :, None]])
        if over_workers:
            summed = over_workers(torch.cat([sums, torch.zeros_like(sums[:1]) + count]))
            sums, count = summed[:2], summed[2]
        mean, mean_square = sums / count
        variance = torch.addcmul(mean_square, mean, mean, value=-1).relu_()
        inverse_std = (variance + eps).rsqrt_()
        factor = weight[:, None, None] * inverse_std
        ctx.save_for_backward(query, key, query_gram, key_gram, query_sum, key_sum, mean, inverse_std, factor)
        ctx.count, ctx.over_workers = count, over_workers
        statistics = mean.clone(), variance * (count / (count - 1))
        ctx.mark_non_differentiable(*statistics)
        ctx.set_materialize_grads(False)
        return key * factor, *statistics

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *unused: None) -> tuple[Tensor | None, ...]:
        query, key, query_gram, key_gram, query_sum, key_sum, mean, inverse_std, factor = ctx.saved_tensors
        of_weight = (gradient * key).sum((1, 2), keepdim=True) * inverse_std
        # The gradient of a score, through the variance, is slope · (score − mean).
        slope = of_weight * factor * inverse_std / -ctx.count
        slope = ctx.over_workers(slope) if ctx.over_workers else slope
        shift = slope * mean
        of_query = (query @ (slope * key_gram)).addcmul_(shift, key_sum, value=-1)
        of_key = torch.baddbmm(shift * query_sum, key, slope * query_gram, beta=-1).addcmul_(gradient, factor)
        return of_query.to(ctx.dtype), of_key, of_weight.flatten(), None, None
