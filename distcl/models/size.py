"""A network's size: the limit on its parameters, and the arithmetic of one prediction."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from distcl.config.settings import AnySettings
from distcl.errors import InputError

MAX_PARAMETERS = 10**9
_passed: set[tuple[type, str, int]] = set()


def check_size(settings: AnySettings) -> None:
    """For the networks that distcl's own settings size. Each setting has a limit too, but they multiply."""
    model, size = settings.model, settings.images.size
    if not type(model).__module__.startswith("distcl.") or getattr(model, "backbone", None) not in (None, "lvt"):
        return
    if (key := (type(model), model.model_dump_json(), size)) in _passed:
        return
    with torch.device("meta"):
        parameters = sum(each.numel() for each in model.build(size).parameters())
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"These model settings give a network of {parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}."
        )
    _passed.add(key)


@torch.no_grad()
def count_flops(network: nn.Module, image_size: int, device: torch.device) -> int:
    """Multiply-adds of convolutions and matrix products for one image. Vision papers call these FLOPs."""
    # The counter does not know every fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, image_size, image_size, device=device))
    return counter.get_total_flops() // 2
