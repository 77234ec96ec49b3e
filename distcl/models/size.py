"""A network's size: the limit on its parameters, and the arithmetic of one prediction."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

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
    with torch.device("meta"), _ShapesOnly():
        parameters = sum(each.numel() for each in model.build(size).parameters())
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"These model settings give a network of {parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}."
        )
    _passed.add(key)


class _ShapesOnly(TorchFunctionMode):
    """Skips filling tensors that have no values. torch would take a second to import what does that."""

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.randn:
            return torch.empty(*args, **kwargs or {})
        if func in (Tensor.mul_, Tensor.normal_) or getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


class _MultiplyAdds(TorchDispatchMode):
    """torch's own counter takes seconds to import the compiler."""

    total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            self.total += result.numel() * args[-1].shape[-2]
        elif name == "convolution":
            is_transposed = args[6]
            self.total += (args[0] if is_transposed else result).numel() * args[1].shape[1:].numel()
        return result


@torch.no_grad()
def count_flops(network: nn.Module, image_size: int, device: torch.device) -> int:
    """Multiply-adds of convolutions and matrix products for one image. Vision papers call these FLOPs."""
    with sdpa_kernel(SDPBackend.MATH), _MultiplyAdds() as counter:  # a fused attention would hide its products
        network.eval()(torch.zeros(1, 3, image_size, image_size, device=device))
    return counter.total
