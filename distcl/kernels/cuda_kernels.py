"""Replacements for torch functions on a GPU, which launch fewer kernels or use more of the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distcl.kernels.replacements import Replacements
from distcl.models.external_attention import OverWorkers, external_attention, folded_attention, for_many_tokens


class CudaKernels(Replacements):
    """For one pass through `backbone`."""

    def __init__(self, backbone: nn.Module, over_workers: OverWorkers = None, bf16: bool = False) -> None:
        # cuDNN would norm each head's scores on one multiprocessor.
        attention = for_many_tokens(folded_attention, over_workers)
        super().__init__({external_attention: attention, Tensor.add_: self._add})
        layers = list(backbone.modules())
        # A norm without momentum reads its count at once.
        norms = [each for each in layers if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d) and each.momentum]
        self._counts = {id(norm.num_batches_tracked) for norm in norms}
        self._counted: dict[int, Tensor] = {}
        # On several workers, the gradients would all arrive at the end, too late for DDP to send them meanwhile.
        if bf16 and over_workers is None:
            cast = _cast_together([each for each in layers if isinstance(each, nn.Linear | nn.Conv2d)])
            self.replacements |= {each: partial(_with_cast_weights, each, cast) for each in (F.linear, F.conv2d)}

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self.replacements.clear()  # they refer back to this, and would hold the cast weights until Python collects it
        if self._counted:
            torch._foreach_add_(list(self._counted.values()), 1)

    def _add(self, tensor: Tensor, other: Any, **options: Any) -> Tensor:
        """The batch norms' counts go up together, in one launch."""
        if id(tensor) in self._counts and id(tensor) not in self._counted:
            return self._counted.setdefault(id(tensor), tensor)
        return tensor.add_(other, **options)


def _with_cast_weights(layer: Callable[..., Tensor], cast: dict[int, Tensor], *args: Any, **options: Any) -> Tensor:
    if not torch.is_autocast_enabled(args[0].device.type):  # the network wants this layer in fp32
        return layer(*args, **options)
    return layer(*(cast.get(id(each), each) for each in args), **options)


def _cast_together(layers: list[nn.Linear | nn.Conv2d]) -> dict[int, Tensor]:
    """The layers' parameters in bf16, by their ids. Autocast would launch one kernel for each, in each direction."""
    parameters = [each for layer in layers for each in layer.parameters(recurse=False)]
    return dict(zip(map(id, parameters), _Cast.apply(*parameters), strict=True)) if parameters else {}


def _copies(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(each, dtype=dtype) for each in tensors]
    if copies:
        torch._foreach_copy_(copies, tensors)
    return copies


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parameters: Tensor) -> tuple[Tensor, ...]:
        copies = _copies(list(parameters), torch.bfloat16)
        ctx.mark_non_differentiable(
            *(copy for copy, each in zip(copies, parameters, strict=True) if not each.requires_grad)
        )
        ctx.set_materialize_grads(False)  # an unused parameter must keep no gradient, or it would decay
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        copies = iter(_copies([each for each in gradients if each is not None], torch.float32))
        return tuple(None if each is None else next(copies) for each in gradients)
