"""A timm network as a backbone, pretrained or from scratch."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from distcl.config.keys import Values
from distcl.errors import InputError, suggestion
from distcl.models.layers import Backbone
from distcl.models.pretrained_weights import input_settings

Builder = Callable[[str, int], nn.Module]
"""Makes the network of a name for an image size."""
Weights = Callable[[], dict[str, Tensor]]


def timm_name(name: str, pretrained: bool = True) -> str:
    import timm

    bare, known = name.removeprefix("timm/"), timm.list_pretrained() if pretrained else timm.list_models()
    if bare not in known and not timm.is_model_pretrained(bare) and (pretrained or not timm.is_model(bare)):
        if os.path.exists(os.path.expanduser(name)):
            raise ValueError("it names a network. Give a file or folder of weights as model.weights")
        kind = "pretrained network" if pretrained else "network"
        raise ValueError(f"timm has no {kind} of that name. {suggestion(bare, known)[:80]}")
    return bare


def preprocessing(name: str) -> Values:
    """The input that the network was trained for, as settings."""
    from timm.models import get_pretrained_cfg

    return input_settings(vars(get_pretrained_cfg(timm_name(name))))


def from_scratch(name: str, image_size: int) -> nn.Module:
    import timm
    from timm.models import get_pretrained_cfg

    # Such a network has a weight for each position, so it must be built for the images' size.
    fixed = getattr(get_pretrained_cfg(name), "fixed_input_size", False)
    options: dict[str, Any] = {"img_size": image_size} if fixed else {}
    return timm.create_model(name, num_classes=0, **options)


def for_pretrained_weights(name: str, image_size: int) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=0)


class TimmBackbone(Backbone):
    def __init__(
        self, name: str, image_size: int, build: Builder, frozen: bool = False, weights: Weights | None = None
    ) -> None:
        super().__init__()
        self.frozen, self.initial_weights = frozen, weights
        try:
            self.network = build(name, image_size)
            with torch.no_grad():
                self.width = self.network.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        except (AssertionError, RuntimeError, TypeError) as error:
            raise InputError(f"{name} cannot take images.size {image_size}: {error}") from error
        self.network.train()  # LeViT would keep that pass's attention biases, even once weights are loaded

    def load_initial_weights(self) -> None:
        if self.initial_weights:
            self.network.load_state_dict(self.initial_weights())

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)
