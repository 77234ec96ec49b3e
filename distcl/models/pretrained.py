"""A pretrained timm network as a backbone."""

from typing import Any

import torch
from torch import Tensor

from distcl.errors import InputError, suggestion
from distcl.json_types import Values
from distcl.models.layers import Backbone


def timm_name(name: str) -> str:
    import timm

    bare, known = name.removeprefix("timm/"), timm.list_pretrained()
    if bare not in known and not timm.is_model_pretrained(bare):
        raise ValueError(f"timm has no pretrained network of that name. {suggestion(bare, known)[:80]}")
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


class PretrainedBackbone(Backbone):
    def __init__(self, name: str, image_size: int, frozen: bool) -> None:
        import timm

        super().__init__()
        self.name, self.frozen = timm_name(name), frozen
        self.network = timm.create_model(self.name, num_classes=0)
        try:
            with torch.no_grad():
                self.width = self.network.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"{name} cannot take images.size {image_size}: {error}") from error

    def load_initial_weights(self) -> None:
        self.network.load_state_dict(download_weights(self.name))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)
