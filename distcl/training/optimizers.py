"""The optimisers that `train.optimizer` names, and their state as tensors to store.

Muon (Jordan et al., 2024) is momentum whose singular values are all moved towards one. torch's own takes no
convolutions, and always computes in bf16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor, nn

from distcl.methods.base import AnyMethod
from distcl.training.forward import uses_bf16

NEWTON_SCHULZ_STEPS = 3
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_RMS = 0.2
"""Updates are scaled to about AdamW's size, so that one learning rate serves both."""


def orthogonalised(matrices: Tensor, bf16: bool = False) -> Tensor:
    """Each matrix of a stack."""
    if matrices.shape[1] > matrices.shape[2]:  # the smaller Gram matrix is the cheaper one
        return orthogonalised(matrices.mT, bf16).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    matrices = matrices.bfloat16() if bf16 else matrices
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """Each parameter is taken as a matrix with one row for each output channel."""

    def __init__(
        self, parameters: list[nn.Parameter], lr: float, momentum: float, weight_decay: float, bf16: bool = False
    ) -> None:
        super().__init__([{"params": parameters}], {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.bf16 = bf16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Works on many weights in each call, since a GPU's time goes to launching such small kernels."""
        (group,) = self.param_groups
        if not (weights := [each for each in group["params"] if each.grad is not None]):
            return
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        averages, gradients = [self.state[each]["momentum"] for each in weights], [each.grad for each in weights]
        torch._foreach_lerp_(averages, gradients, 1 - group["momentum"])
        updates = list(torch._foreach_lerp(gradients, averages, group["momentum"]))
        for shape in dict.fromkeys(each.shape for each in updates):
            alike = [each for each in updates if each.shape == shape]
            matrices = orthogonalised(torch.stack([each.flatten(1) for each in alike]), self.bf16)
            scaled = matrices.to(alike[0].dtype) * (ADAMW_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5)
            torch._foreach_copy_(alike, scaled.unflatten(2, shape[1:]).unbind())
        torch._foreach_add_(updates, weights, alpha=group["weight_decay"])
        torch._foreach_mul_(updates, group["lr"])
        torch._foreach_sub_(weights, updates)


class Optimizers:
    """One optimiser, or Muon for the backbone's weight matrices beside AdamW for the rest."""

    def __init__(self, method: AnyMethod, parameters: list[nn.Parameter], capturable: bool) -> None:
        train = method.settings.train
        matrices = _weight_matrices(method.backbone) if train.optimizer == "muon" else set()
        others = [each for each in parameters if each not in matrices]
        # Under Muon only its own matrices decay.
        decay = 0 if train.optimizer == "muon" else train.weight_decay
        groups: list[dict[str, Any]] = [
            {"params": [each for each in others if each.dim() > 1], "weight_decay": decay},
            {"params": [each for each in others if each.dim() <= 1], "weight_decay": 0},
        ]
        self.optimizers: list[torch.optim.Optimizer]
        if train.optimizer == "sgd":
            nesterov = train.nesterov and train.momentum > 0
            self.optimizers = [torch.optim.SGD(groups, train.lr, train.momentum, nesterov=nesterov, fused=True)]
        else:
            self.optimizers = [torch.optim.AdamW(groups, train.lr, fused=True, capturable=capturable)]
        if trained := [each for each in parameters if each in matrices]:
            bf16 = uses_bf16(method.settings, trained[0].device)
            self.optimizers.append(Muon(trained, train.lr, train.momentum, train.weight_decay, bf16))

    def set_lr(self, lr: float | Tensor) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr

    def step(self) -> None:
        """Also clears the gradients."""
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": tensor
            for index, (optimizer, parameter) in enumerate(self._parameters())
            for name, tensor in optimizer.state.get(parameter, {}).items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        parameters = self._parameters()
        for key, tensor in tensors.items():
            index, name = key.split(".")
            optimizer, parameter = parameters[int(index)]
            # Stored tensors are contiguous, and fused kernels need their parameter's own layout and device.
            placed = (
                tensor.to(parameter.device, copy=True) if name == "step" else torch.empty_like(parameter).copy_(tensor)
            )
            optimizer.state[parameter][name] = placed

    def _parameters(self) -> list[tuple[torch.optim.Optimizer, Tensor]]:
        """A stored state numbers them in this order."""
        return [
            (each, parameter)
            for each in self.optimizers
            for group in each.param_groups
            for parameter in group["params"]
        ]


def _weight_matrices(backbone: nn.Module) -> set[Tensor]:
    """A depthwise convolution is left out, since its channels do not mix."""
    layers = (each for each in backbone.modules() if isinstance(each, nn.Linear | nn.Conv2d))
    return {layer.weight for layer in layers if getattr(layer, "groups", 1) == 1}
