"""Compares each fast path with plain eager torch before a run relies on it, on a copy of the run's own backbone."""

import copy
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from distcl.config.settings import AnySettings
from distcl.data.augment import normalise
from distcl.distributed.devices import without_tf32
from distcl.errors import first_line
from distcl.hashing import digest
from distcl.kernels.graphed_step import same_random_numbers_after
from distcl.kernels.replacements import WithoutDropout
from distcl.models.layers import TaskTokenBackbone
from distcl.training.batch_sizes import GRADIENT_CHECK, in_parts
from distcl.training.forward import global_features, seed_torch, uses_bf16
from distcl.training.heartbeat import beat
from distcl.training.task_context import TaskContext

FROZEN_IMAGES = 8
TOLERANCES = {"features": 1e-3, "running statistics": 1e-3, "gradients": 0.02}
"""In fp32. A value within rounding of a ReLU's kink changes the gradients far more than the features."""
ROUNDING_FACTOR = 3
"""A fast path may also differ by this many times what its precision alone changes."""

_faults: dict[str, str | None] = {}
"""What this process has found, so that later tasks and trials of one network are not checked again."""

Outputs = dict[str, list[Tensor]]


class Check(NamedTuple):
    path: str
    """The setting in `train` that switches it on."""
    training: bool


def check_fast_paths(task: TaskContext, note: Callable[[str], None]) -> None:
    """If a fast path fails or disagrees with eager torch on any worker, every worker switches it off."""
    for check in _checks(task):
        key = _key(task, check)
        if key not in _faults:
            with same_random_numbers_after(task.group.device):
                _faults[key] = _fault(task, check)
        if fault := next(filter(None, task.group.collect(_faults[key])), None):
            task.switch_off(check.path)
            note(fallback_note(check.path, fault))


def fallback_note(path: str, fault: str) -> str:
    return f"train.{path} falls back to eager torch, since {fault}."


def _checks(task: TaskContext) -> Iterator[Check]:
    """Lazily, so that a path that was just switched off is not checked in its other mode."""
    trains, kernels = _trains_backbone(task), f"{task.group.device.type}_kernels"
    compiles = trains and task.group.size == 1
    wanted = {
        Check(kernels, training=True): trains,
        Check(kernels, training=False): True,
        Check("compile", training=True): compiles,
        Check("compile", training=False): compiles and task.teacher is not None,
    }
    return (check for check, applies in wanted.items() if applies and getattr(task.settings.train, check.path))


def _trains_backbone(task: TaskContext) -> bool:
    return not (task.method.backbone.frozen or task.method.closed_form)


def _key(task: TaskContext, check: Check) -> str:
    backbone, settings = task.method.backbone, task.settings
    tokens = set(backbone.task_tokens) if isinstance(backbone, TaskTokenBackbone) else set()
    layout = [(list(each.shape), each.requires_grad) for each in backbone.parameters() if each not in tokens]
    network = id(type(backbone)), settings.model.model_dump(), settings.images.size, layout
    return digest(check, network, _step_images(task), str(task.group.device), uses_bf16(settings, task.group.device))


def _step_images(task: TaskContext) -> int:
    if not _trains_backbone(task):
        return FROZEN_IMAGES
    return max(2, (task.settings.train.batch_size + task.method.replay_size()) // task.group.size)


def _fault(task: TaskContext, check: Check) -> str | None:
    """On as many of a step's images as fit, in pairs, since batch norm needs two."""
    pairs = min(_step_images(task), GRADIENT_CHECK.images(task.settings.images.size, task.group.device)) // 2
    beat(stepping=False)
    try:
        return next(in_parts(lambda part: _fault_on(2 * part.stop, task, check), pairs, pairs))
    except torch.OutOfMemoryError:
        return "the GPU has no room to check it"


@without_tf32()
def _fault_on(count: int, task: TaskContext, check: Check) -> str | None:
    device = task.group.device
    plain = task.settings.with_train(cpu_kernels=False, cuda_kernels=False, compile=False)
    # The CPU kernels draw other random numbers than torch, and compiling without dropout would compile twice.
    dropout = check.path == "compile"

    @cache
    def plain_outputs(dropout: bool) -> Outputs:
        return _outputs(count, task, plain, check.training, dropout)

    try:
        expected, rounding = plain_outputs(dropout), dict.fromkeys(TOLERANCES, 0.0)
        if uses_bf16(plain, device) or device.type == "cuda":
            exact = _outputs(count, task, plain.with_train(precision="fp32"), check.training, dropout=False)
            rounding = _distances(plain_outputs(False), exact)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"the pass to compare it with failed with {first_line(error)}"
    try:
        fast = plain.with_train(**{check.path: True})
        found = _distances(_outputs(count, task, fast, check.training, dropout), expected)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"it failed with {first_line(error)}"
    for name, distance in found.items():
        is_comparable = all(each.isfinite().all() for each in expected[name])
        if is_comparable and not distance <= TOLERANCES[name] + ROUNDING_FACTOR * rounding[name]:
            return f"its {name} differ from eager torch's by {distance:.1%}"
    return None


def _outputs(count: int, task: TaskContext, settings: AnySettings, training: bool, dropout: bool) -> Outputs:
    """The results of one pass: with gradients if `training`, and otherwise in eval mode, as for a teacher."""
    group = task.group.alone()
    backbone = copy.deepcopy(task.method.backbone)
    if not training:
        backbone.eval().requires_grad_(False)
    for parameter in backbone.parameters():  # a gain that starts at 0 would hide its block
        parameter.data += 0.5 * (parameter.dim() == 1) * ~parameter.any()
    images = normalise(task.stream.train.images.read(np.resize(task.rows, count), group.device), settings.images)
    seed_torch(group.device, "fast paths")
    network: nn.Module = backbone if dropout else WithoutDropout(backbone)
    features = global_features(network, images, count, group, settings, settings.train.compile is True)
    trained = [each for each in backbone.parameters() if each.requires_grad]
    direction = torch.randn(features.shape, generator=torch.Generator().manual_seed(0)).to(features)
    gradients = torch.autograd.grad((features * direction).sum(), trained, materialize_grads=True) if trained else ()
    return {"features": [features.detach()], "running statistics": [*backbone.buffers()], "gradients": [*gradients]}


def _distances(found: Outputs, expected: Outputs) -> dict[str, float]:
    return {name: _distance(found[name], expected[name]) for name in expected}


def _distance(found: list[Tensor], expected: list[Tensor]) -> float:
    """The worst tensor's relative error. Tiny tensors are mostly rounding, so they count for less."""
    if not expected:
        return 0
    errors = torch.stack([(a.float() - b.float()).norm() for a, b in zip(found, expected, strict=True)])
    sizes = torch.stack([each.float().norm() for each in expected])
    return (errors / (sizes + 0.01 * sizes.norm() + 1e-30)).max().item()
