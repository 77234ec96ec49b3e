"""Runs a backbone through torch.compile, in a way that later tasks and trials compile nothing more.

Whatever grows or changes between them stays outside: heads, task tokens, losses and the optimiser. Those are small,
and a CUDA graph covers them.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from distcl.models.layers import TaskTokenBackbone


def run_compiled(backbone: nn.Module, images: Tensor) -> Tensor:
    images = images.detach()  # a view would be compiled for the size of the tensor that it is a part of
    torch._dynamo.maybe_mark_dynamic(images, 0)  # replay enlarges the batch from task 2 on
    with torch._dynamo.config.patch(recompile_limit=256):  # a search may try many networks
        result = _compiled_call()(backbone, images)
    return backbone.pool(result) if isinstance(backbone, TaskTokenBackbone) else result


@cache
def _compiled_call() -> Callable[[nn.Module, Tensor], Tensor]:
    def fixed_part(backbone: nn.Module, images: Tensor) -> Tensor:
        return backbone.patch_tokens(images) if isinstance(backbone, TaskTokenBackbone) else backbone(images)

    # With eager torch's own random numbers, dropout drops the same values, so that the two can be compared.
    return torch.compile(fixed_part, dynamic=False, options={"fallback_random": True})
