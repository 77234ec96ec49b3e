"""A timm network as a backbone, pretrained or from scratch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from distcl.errors import InputError, suggestion
from distcl.json_types import Values
from distcl.models.layers import Backbone

Builder = Callable[[str, int], nn.Module]
"""Makes the network of a name for an image size."""


def timm_name(name: str, pretrained: bool = True) -> str:
    import timm

    bare, known = name.removeprefix("timm/"), timm.list_pretrained() if pretrained else timm.list_models()
    if bare not in known and not timm.is_model_pretrained(bare) and (pretrained or not timm.is_model(bare)):
        kind = "pretrained network" if pretrained else "network"
        raise ValueError(f"timm has no {kind} of that name. {suggestion(bare, known)[:80]}")
    return bare


def preprocessing(name: str) -> Values:
    """The input that the network was trained for, as settings."""
    from timm.models import get_pretrained_cfg

    config: Any = get_pretrained_cfg(timm_name(name))
    return {
        "images.size": config.input_size[-1],
        "images.crop_fraction": min(1.0, config.crop_pct),
        "images.mean": list(config.mean),
        "images.std": list(config.std),
    }


def download_weights(name: str) -> dict[str, Tensor]:
    """Only the first call needs a network. Later ones read the hub's cache."""
    import timm

    try:
        return timm.create_model(timm_name(name), pretrained=True, num_classes=0).state_dict()
    except Exception as error:  # the hub's client raises those of its HTTP library too
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot download the weights of {name}: {cause}") from error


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
    def __init__(self, name: str, image_size: int, build: Builder, frozen: bool = False) -> None:
        super().__init__()
        self.name, self.frozen, self.pretrained = name, frozen, build is for_pretrained_weights
        try:
            self.network = build(name, image_size)
            with torch.no_grad():
                self.width = self.network.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        except (AssertionError, RuntimeError, TypeError) as error:
            raise InputError(f"{name} cannot take images.size {image_size}: {error}") from error
        self.network.train()  # LeViT would keep that pass's attention biases, even once weights are loaded

    def load_initial_weights(self) -> None:
        if self.pretrained:
            self.network.load_state_dict(download_weights(self.name))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)
