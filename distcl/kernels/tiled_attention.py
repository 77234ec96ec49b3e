"""LVT's attention one image at a time, so that its scores stay in a CPU's cache."""

from typing import Any

import torch
from torch import Tensor, nn

from distcl.models.external_attention import OverWorkers, folded_key


def tiled_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    norm: nn.BatchNorm2d,
    bias: Tensor,
    scale: float,
    over_workers: OverWorkers = None,
) -> Tensor:
    return _BiasedAttention.apply(query, folded_key(query, key, norm, over_workers) * scale, value, bias * scale)


class _BiasedAttention(torch.autograd.Function):
    """softmax(QKᵀ + B)·V, where all images share K and B."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        ctx.dtype, key, bias = key.dtype, key.to(query.dtype), bias.to(query.dtype)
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
        of_key, of_bias = (torch.zeros_like(each, dtype=ctx.dtype) for each in (key, weights[0]))  # never sum in bf16
        for image, weight in enumerate(weights):
            of_value[image] = torch.bmm(weight.mT, gradient[image])
            of_scores = torch._softmax_backward_data(
                torch.bmm(gradient[image], value[image].mT), weight, -1, weight.dtype
            )
            of_query[image] = torch.bmm(of_scores, key)
            of_key += torch.bmm(of_scores.mT, query[image])
            of_bias += of_scores
        return of_query, of_key, of_value, of_bias
