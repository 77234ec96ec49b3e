"""Refuses a network that is too large to build, without building it."""

import torch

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
