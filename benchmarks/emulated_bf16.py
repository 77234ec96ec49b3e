"""bf16 products at about fp32's speed, for measuring bf16's accuracy on a processor that lacks it."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, aten.convolution_backward)


class EmulatedBf16(TorchDispatchMode):
    """As the hardware does, it multiplies bf16 values, sums in fp32, and rounds the result to bf16."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket not in PRODUCTS or args[1].dtype != torch.bfloat16:
            return func(*args, **(kwargs or {}))
        result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **(kwargs or {}))
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)
