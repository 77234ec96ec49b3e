"""Runs a backbone on this rank's images, and gives every rank the features of all of them.

Heads and losses then see the global batch, so a method computes on any number of workers what it would on one.
"""

from contextlib import ExitStack
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from distcl.config.settings import AnySettings
from distcl.data.augment import augment, normalise, read_for_training
from distcl.data.split import Images, upload
from distcl.distributed.collectives import Group
from distcl.distributed.devices import without_tf32
from distcl.distributed.global_batch_norm import GlobalBatchNorm
from distcl.hashing import array_digest, derive_seed, digest, generator
from distcl.kernels.compiled import run_compiled
from distcl.kernels.cpu_kernels import CpuKernels, has_bf16
from distcl.kernels.cuda_kernels import CudaKernels
from distcl.kernels.replacements import CpuBf16Corrections
from distcl.methods.base import mean_over_views
from distcl.models.layers import Backbone
from distcl.plugins.registry import BUILT_IN
from distcl.training.batch_sizes import INFERENCE, in_parts

_FROZEN_FEATURES: WeakKeyDictionary[Images, dict[str, dict[str, Tensor]]] = WeakKeyDictionary()


def uses_bf16(settings: AnySettings, device: torch.device) -> bool:
    if settings.train.precision != "auto":
        return settings.train.precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return settings.train.cpu_bf16 and has_bf16()


def seed_torch(device: torch.device, *purpose: int | str) -> None:
    seed = derive_seed(*purpose)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed is too slow for every step
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def global_features(
    backbone: nn.Module, images: Tensor, total: int, group: Group, settings: AnySettings, compiled: bool = False
) -> Tensor:
    bf16 = uses_bf16(settings, group.device)
    with ExitStack() as modes:
        # A CUDA graph cannot hold autocast's cache of cast weights.
        modes.enter_context(torch.autocast(group.device.type, torch.bfloat16, bf16, cache_enabled=False))
        over_workers = group.sum if group.size > 1 else None
        if over_workers and backbone.training:
            modes.enter_context(GlobalBatchNorm(group))
        if group.device.type == "cpu" and bf16 and not compiled:
            modes.enter_context(CpuBf16Corrections())
        if group.device.type == "cpu" and settings.train.cpu_kernels and not compiled:
            modes.enter_context(CpuKernels(over_workers, bf16))
        if group.device.type == "cuda" and settings.train.cuda_kernels and not compiled:
            modes.enter_context(CudaKernels(backbone, over_workers, bf16))
        features = run_compiled(backbone, images) if compiled else backbone(images)
    return group.gather(features.float(), total)


@torch.no_grad()
@without_tf32()
def embed(
    backbone: Backbone,
    images: Images,
    rows: np.ndarray,
    settings: AnySettings,
    group: Group,
    draws: np.ndarray | None = None,
) -> Tensor:
    """Eval-mode features of `rows`, each computed on one rank. With `draws`, of augmented images."""
    backbone.eval()
    mine = group.share(len(rows))
    if not backbone.frozen or draws is not None:
        features = _embed(backbone, images, rows[mine], settings, group, None if draws is None else draws[mine])
        return group.gather(features, len(rows))
    # Every task's end scores the earlier tasks again, and a frozen backbone gives them the same features.
    name = _name_of_features(backbone, settings, group)
    if name not in _FROZEN_FEATURES.get(images, {}):
        _FROZEN_FEATURES[images] = {name: {}}  # one backbone's at a time, or a search would pile them up
    known, key = _FROZEN_FEATURES[images][name], array_digest(rows[mine])
    if key not in known:
        known[key] = _embed(backbone, images, rows[mine], settings, group, None)
    return group.gather(known[key].clone(), len(rows))  # a method may change them in place


def _name_of_features(backbone: Backbone, settings: AnySettings, group: Group) -> str:
    """A cache key. It hashes the features of one fixed image, which change with the weights or with a method's code."""
    shape = (1, settings.images.size, settings.images.size, 3)
    pixels = upload(generator("probe").integers(256, size=shape, dtype=np.uint8), group.device)
    answer = global_features(backbone, normalise(pixels, settings.images), 1, group.alone(), settings)
    # distcl's own methods leave the backbone alone, so their trials share its features.
    sections = (settings.model, settings.images, *([] if settings.method.name in BUILT_IN else [settings.method]))
    return digest(array_digest(answer.cpu().numpy()), str(group.device), [each.model_dump_json() for each in sections])


def _embed(
    backbone: Backbone, images: Images, rows: np.ndarray, settings: AnySettings, group: Group, draws: np.ndarray | None
) -> Tensor:
    def features(part: slice) -> Tensor:
        if draws is None:
            pixels = images.read(rows[part], group.device)
        else:
            pixels = read_for_training(images, rows[part], draws[part], settings.augment, group.device)
            pixels = augment(pixels, draws[part], settings.augment, settings.images)
        run = partial(global_features, backbone, total=len(pixels), group=group.alone(), settings=settings)
        return mean_over_views(run, normalise(pixels, settings.images), settings)

    parts = in_parts(features, len(rows), INFERENCE.images(images.size, group.device))
    return torch.cat([torch.zeros(0, backbone.width, device=group.device), *parts])
