"""LVT's attention in train mode, one image at a time, so that its scores stay in a CPU's cache.

Batch norm would need all scores at once. But their mean and variance follow from the queries' and keys' own
moments, and the softmax cancels its shift, so it comes down to one factor for each head.
"""

from typing import Any

import torch
from torch import Tensor, nn


def tiled_attention(
    query: Tensor, key: Tensor, value: Tensor, norm: nn.BatchNorm2d, bias: Tensor, scale: float
) -> Tensor:
    queries = query.transpose(0, 1).flatten(1, 2)
    count = queries.shape[1] * key.shape[1]
    mean = (queries.mean(1) * key.mean(1)).sum(1)
    variance = ((queries.mT @ queries) * (key.mT @ key)).sum((1, 2)) / count - mean**2
    with torch.no_grad():
        running: Any = norm
        running.num_batches_tracked += 1
        running.running_mean.lerp_(mean, norm.momentum)
        running.running_var.lerp_(variance * count / (count - 1), norm.momentum)
    factor = scale * norm.weight * (variance.clamp(min=0) + norm.eps).rsqrt()
    return _BiasedAttention.apply(query, key * factor[:, None, None], value, bias * scale)


class _BiasedAttention(torch.autograd.Function):
    """softmax(QKᵀ + B)·V, where all images share K and B."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        weights, result = [], torch.empty_like(value)
        for image in range(len(query)):
            weights.append(torch.baddbmm(bias, query[image], key.mT).softmax(-1))
            result[image] = torch.bmm(weights[-1], value[image])
        ctx.save_for_backward(query, key, value, *weights)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        query, key, value, *weights = ctx.saved_tensors
        of_query, of_value = torch.empty_like(query), torch.empty_like(value)
        of_key, of_bias = torch.zeros_like(key), torch.zeros_like(weights[0])
        for image, weight in enumerate(weights):
            of_value[image] = torch.bmm(weight.mT, gradient[image])
            of_scores = torch._softmax_backward_data(
                torch.bmm(gradient[image], value[image].mT), weight, -1, weight.dtype
            )
            of_query[image] = torch.bmm(of_scores, key)
            of_key.baddbmm_(of_scores.mT, query[image])
            of_bias += of_scores
        return of_query, of_key, of_value, of_bias
