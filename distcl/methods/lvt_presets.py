"""LVT's networks and schedules at each scale. docs/results.md has the evidence for them."""

from functools import cache
from typing import cast

from distcl.config.keys import Json, Values
from distcl.config.presets import NAMED_DATASETS
from distcl.config.settings import Preset
from distcl.config.shipped import shipped_files
from distcl.config.yaml_file import read_layer

_LAPTOP: Values = {
    "model.depth": 1,
    "model.mlp_ratio": 2,
    "model.dropout": 0,
    "model.grid": 4,
    "model.downsample": "pool",
    # With Muon, these two gain 2.3 points over ten tasks.
    "model.scale_scores": False,
    "model.bias_gain": 5,
    "method.replay_ratio": 0.25,
    # In a few epochs, Muon takes this network much further than SGD does.
    "train.optimizer": "muon",
    "train.lr": 0.02,
    "train.momentum": 0.9,
    "train.weight_decay": 0.05,
    "train.schedule": "one_cycle",
    "train.milestones": [],
}
_PRESETS: dict[Preset, Values] = {
    "paper": {"model.bias_gain": 150, "method.r0": 0.1},
    "medium": _LAPTOP | {"model.widths": [128], "model.head_width": 32, "model.feature_width": 512, "method.r0": 0.03},
    "small": _LAPTOP | {"model.widths": [96], "model.head_width": 24, "model.feature_width": 256, "method.r0": 1},
    "smoke": {
        "model.widths": [16, 32],
        "model.head_width": 8,
        "model.grid": 4,
        "model.depth": 1,
        "model.mlp_ratio": 2,
        "model.dropout": 0,
        "method.beta": 0.5,
        "method.gamma": 0.5,
        "method.r0": 1,
    },
}
_MEDIUM_CIFAR100: Values = {"model.widths": [256], "model.depth": 2, "train.epochs": 28, "augment.randaugment": 6}
"""See benchmarks/medium-space.yaml. The other named data sets have more or larger images, and would take hours."""
_MEDIUM_CIFAR100_IMPROVED: Values = {"method.rotations": 0.5, "images.mirror": True}


def lvt_preset(preset: Preset, dataset: str, improved: bool) -> Values:
    """`improved` lets the laptop presets go beyond the paper."""
    values = {"memory.policy": "confidence"} | _PRESETS[preset]
    if preset in ("paper", "smoke"):
        return values
    if dataset != "digits":
        values |= {"augment.padding": 2}
    if dataset != "digits" and dataset in NAMED_DATASETS:  # the others have too few images for large batches
        values |= {"train.batch_size": 128} if preset == "medium" else {"train.batch_size": 64, "train.epochs": 3}
        values |= {"train.cpu_bf16": True}
    if (preset, dataset) == ("medium", "cifar100"):
        values |= _MEDIUM_CIFAR100 | (_MEDIUM_CIFAR100_IMPROVED if improved else {})
    return values | _improvements() if improved else values


@cache
def _improvements() -> Values:
    layer = read_layer(shipped_files("configs")["lvt-plus"])
    return {key: cast(Json, entry.value) for key, entry in layer.items() if key != "method.name"}
