"""Counts the arithmetic of one prediction."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


@torch.no_grad()
def count_flops(network: nn.Module, image_size: int, device: torch.device) -> int:
    """Multiply-adds of convolutions and matrix products for one image. Vision papers call these FLOPs."""
    # The counter does not know every fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, image_size, image_size, device=device))
    return counter.get_total_flops() // 2
