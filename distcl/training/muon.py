"""Muon (Jordan et al., 2024): momentum whose singular values are all moved towards one.

torch's own Muon takes no convolutions, and computes in bf16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor, nn

NEWTON_SCHULZ_STEPS = 3
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_RMS = 0.2
"""Updates are scaled to about AdamW's size, so that one learning rate serves both."""


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:  # the smaller Gram matrix is the cheaper one
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """Each parameter is taken as a matrix with one row for each output channel."""

    def __init__(self, parameters: list[nn.Parameter], lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__([{"params": parameters}], {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            average = state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            update = orthogonalised(weight.grad.lerp(average, group["momentum"]).reshape(len(weight), -1))
            update = update.reshape(weight.shape) * (ADAMW_UPDATE_RMS * max(update.shape) ** 0.5)
            weight -= update.add_(weight, alpha=group["weight_decay"]).mul_(group["lr"])
