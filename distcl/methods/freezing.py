"""Which parameters a method has frozen. A state stores this beside the weights, because `state_dict` does not."""

from collections.abc import Collection

from torch import nn


def frozen_names(module: nn.Module) -> list[str]:
    return [name for name, parameter in module.named_parameters() if not parameter.requires_grad]


def freeze_exactly(module: nn.Module, names: Collection[str]) -> None:
    """Freezes the named parameters, and makes all others trainable."""
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name not in names)
