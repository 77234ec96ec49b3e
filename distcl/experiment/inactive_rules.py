"""The settings that cannot act, given the others, and why not.

`Method.idle_settings` says the like of single tasks. It goes into the keys of stored states, so it cannot be added to.
"""

from collections.abc import Callable, Iterator
from typing import Any

from distcl.config.settings import AnySettings, AugmentSettings, TrainSettings
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.models.resnet import OWN_NAMES, ResNetSettings, pretrained_name
from distcl.plugins.registry import BUILT_IN

Rules = Iterator[tuple[object, str, str]]
"""Each is a condition, the settings that cannot act if it holds, and the cause in words."""

_AUGMENTATION = " ".join(f"augment.{name}" for name in AugmentSettings.model_fields)
_WITHOUT_STEPS = ("precision", "cpu_bf16", "cpu_kernels", "cuda_kernels", "stall_minutes")
_STEPS = " ".join(f"train.{name}" for name in TrainSettings.model_fields if name not in _WITHOUT_STEPS)


def inactive_settings(config: ResolvedConfig) -> dict[str, str]:
    """A user's method may read any setting, so only the rules of the loop and of the network apply to it."""
    settings, name = config.settings, config.settings.method.name
    rules = [*_of_the_loop(config), *_of_the_network(settings)]
    if name in BUILT_IN:
        rules = [*_of_built_in_methods(config), *_OF_METHOD.get(name, _no_rules)(settings.method, settings), *rules]
    return {key: cause for holds, keys, cause in reversed(rules) if holds for key in keys.split()}


def _of_the_loop(config: ResolvedConfig) -> Rules:
    settings = config.settings
    train, scenario = settings.train, settings.scenario
    yield train.optimizer == "adamw", "train.momentum", "train.optimizer is adamw"
    yield train.optimizer != "sgd", "train.nesterov", f"train.optimizer is {train.optimizer}"
    yield not train.momentum, "train.nesterov", "train.momentum is 0"
    yield train.schedule != "steps", "train.milestones train.drop_factor", f"train.schedule is {train.schedule}"
    yield not train.milestones, "train.drop_factor", "train.milestones is empty"
    yield train.drop_factor == 1, "train.milestones", "train.drop_factor is 1"
    yield settings.augment.crop != "pad", "augment.padding", "augment.crop is resized"
    yield not config.method.keeps_memory, "memory.size memory.per_class memory.policy", "the method has no memory"
    yield settings.memory.size == 0, "memory.policy", "memory.size is 0"
    yield scenario.order != "shuffled", "scenario.order_seed", "scenario.order is not shuffled"
    yield not isinstance(scenario.order, list), "scenario.order_by", "scenario.order is not a list"


def _of_the_network(settings: AnySettings) -> Rules:
    if type(model := settings.model) is ResNetSettings:
        yield model.backbone, "model.width model.blocks model.stem_stride", f"model.backbone is {model.backbone}"
        yield settings.images.size >= 128, "model.stem_stride", "images.size is 128 or more"
        yield model.backbone in (None, *OWN_NAMES), "model.pretrained", "model.backbone is not one of timm's"
        yield not pretrained_name(model), "model.weights_sha256", "the network is not pretrained"


def _of_built_in_methods(config: ResolvedConfig) -> Rules:
    settings, options = config.settings, config.settings.method
    is_frozen = getattr(settings.model, "frozen", False)
    yield config.method.closed_form, f"{_STEPS} {_AUGMENTATION}", f"{options.name} takes no training steps"
    votes_on_views = options.name == "rm" and settings.memory.policy == "own"
    yield is_frozen and not votes_on_views, _AUGMENTATION, "model.frozen is true"
    yield is_frozen, "method.separate_passes method.cutmix", "model.frozen is true"
    on_replay = "method.replay_share method.separate_passes method.sum_losses"
    yield getattr(options, "replay_ratio", 1) == 0, on_replay, "method.replay_ratio is 0"
    if options.name in ("er", "er-ace", "gss", "hal", "ert", "rm", "agem", "gem", "fdr", "derpp", "lvt"):
        replaying = f"{on_replay} method.replay_ratio method.margin method.reference_size method.alpha"
        yield settings.memory.size == 0, replaying, "memory.size is 0"


def _lvt(options: Any, settings: AnySettings) -> Rules:
    on_keys = "method.gamma method.importance model.bias_gain"
    yield not settings.model.inter_task_attention, on_keys, "model.inter_task_attention is false"
    yield not options.gamma, "method.importance", "method.gamma is 0"
    yield not options.beta, "method.temperature method.distil_from", "method.beta is 0"
    yield not options.accumulation_head, "method.r0 method.r_decay", "method.accumulation_head is false"
    yield not options.r0, "method.r_decay", "method.r0 is 0"
    yield settings.images.size <= settings.model.grid, "model.downsample", "images.size is no more than model.grid"


def _dkt(options: Any, settings: AnySettings) -> Rules:
    short = "method.short_finetune_epochs method.short_finetune_until"
    tuning = f"method.finetune_lr method.finetune_pass method.finetune_moves_statistics {short}"
    yield not options.finetune_epochs, tuning, "method.finetune_epochs is 0"
    yield settings.memory.size == 0, f"{tuning} method.finetune_epochs", "memory.size is 0"
    yield (
        options.short_finetune_until in (0, 1),
        "method.short_finetune_epochs",
        "method.short_finetune_until is below 2",
    )
    yield not options.duplex, "method.keep_biases", "method.duplex is false"
    yield not options.distillation, "method.temperature", "method.distillation is 0"
    yield not options.separation, "method.separation_norm", "method.separation is 0"


def _derpp(options: Any, settings: AnySettings) -> Rules:
    yield settings.memory.size == 0, "method.beta", "memory.size is 0"


def _gss(options: Any, settings: AnySettings) -> Rules:
    chooses = settings.memory.policy == "own" and settings.memory.size != 0
    yield not chooses, "method.comparisons method.group_size", "it chooses no exemplars by its own memory.policy"


def _rm(options: Any, settings: AnySettings) -> Rules:
    chooses = settings.memory.policy == "own" and settings.memory.size != 0
    yield not chooses, "method.views", "it chooses no exemplars by its own memory.policy"


def _hal(options: Any, settings: AnySettings) -> Rules:
    yield not options.anchoring, "method.embedding method.anchor_steps method.anchor_lr", "method.anchoring is 0"
    yield not options.anchor_steps, "method.embedding method.anchor_lr", "method.anchor_steps is 0"


def _closing_phase(epochs: str, *others: str) -> Callable[[Any, AnySettings], Rules]:
    """For a method that ends each task with passes over its memory."""

    def rules(options: Any, settings: AnySettings) -> Rules:
        keys = " ".join(f"method.{name}" for name in others)
        yield not getattr(options, epochs), keys, f"method.{epochs} is 0"
        yield settings.memory.size == 0, f"{keys} method.{epochs}", "memory.size is 0"

    return rules


def _no_rules(options: Any, settings: AnySettings) -> Rules:
    yield from ()


_OF_METHOD = {
    "lvt": _lvt,
    "dkt": _dkt,
    "derpp": _derpp,
    "gss": _gss,
    "rm": _rm,
    "hal": _hal,
    "ert": _closing_phase("correction_epochs", "correction_lr"),
    "dytox": _closing_phase("finetune_epochs", "finetune_lr"),
    "dynamic-er": _closing_phase("retrain_epochs", "retrain_lr", "temperature"),
}
