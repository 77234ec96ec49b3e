"""DKT's published protocols, and its scaled-down ones."""

from distcl.config.keys import Values
from distcl.config.presets import IMAGENETS
from distcl.config.settings import Preset

# fmt: off
CIFAR100_ORDER = [
    87, 0, 52, 58, 44, 91, 68, 97, 51, 15, 94, 92, 10, 72, 49, 78, 61, 14, 8, 86, 84, 96, 18, 24, 32,
    45, 88, 11, 4, 67, 69, 66, 77, 47, 79, 93, 29, 50, 57, 83, 17, 81, 41, 12, 37, 59, 25, 20, 80, 73,
    1, 28, 6, 46, 62, 82, 53, 9, 31, 75, 38, 63, 33, 74, 27, 22, 36, 3, 16, 21, 60, 19, 70, 90, 89,
    43, 5, 42, 65, 76, 40, 30, 23, 85, 2, 95, 56, 48, 71, 64, 98, 13, 99, 7, 34, 55, 54, 26, 35, 39,
]
# fmt: on

ADAMW_AND_HERDING: Values = {
    "memory.policy": "herding",
    "train.optimizer": "adamw",
    "train.weight_decay": 1e-6,
    "train.schedule": "cosine",
    "train.milestones": [],
    "train.clip": 0,
}
_PAPER: Values = {
    "train.epochs": 500,
    "train.batch_size": 512,
    "train.lr": 1e-3,
    "train.warmup_epochs": 5,
    "augment.randaugment": 9,
}
_SMALL: Values = {
    "model.width": 48,
    "model.heads": 2,
    "model.depth": 1,
    "model.mlp_ratio": 2,
    "model.stem_width": 16,
    "model.drop_path": 0,
    "train.epochs": 10,
    "train.batch_size": 32,
    "train.lr": 2e-3,
    "train.warmup_epochs": 0,
    "method.repeats": 1,
    "method.finetune_pass": "shuffled",
    "method.finetune_lr": 1e-3,
    "method.short_finetune_until": 0,
}
_SMOKE: Values = {
    "model.width": 16,
    "model.stem_width": 8,
    "model.drop_path": 0.08,
    "train.epochs": 1,
    "train.batch_size": 16,
    "augment.randaugment": 9,
    "augment.cutout": 4,
    "method.finetune_epochs": 1,
}


def dkt_benchmark(preset: Preset, dataset: str) -> Values:
    """The memory and the class order of DKT's tables, which the methods that it compares with share."""
    if preset in ("small", "smoke"):
        return {}
    order: Values = {"scenario.order": CIFAR100_ORDER} if dataset == "cifar100" else {}
    return {"memory.size": 20_000 if dataset == "imagenet1000" else 2000} | order


def dkt_preset(preset: Preset, dataset: str) -> Values:
    values: Values = dict(ADAMW_AND_HERDING)
    if (preset, dataset) == ("small", "digits"):
        # With so few exemplars, fine-tuning would end before the batch norms' running statistics catch up.
        return values | _SMALL | {"method.finetune_epochs": 50}
    if preset in ("small", "smoke"):
        return values | _SMALL | (_SMOKE if preset == "smoke" else {})
    values |= dkt_benchmark(preset, dataset)
    if preset == "medium":
        return values | _SMALL | {"train.epochs": 7, "train.cpu_bf16": False}  # this network may lose a point in bf16
    values |= _PAPER
    if dataset == "cifar100":
        values |= {"augment.cutout": 16}
    if dataset in IMAGENETS:
        values |= {"train.lr": 5e-4, "method.short_finetune_epochs": 5, "method.short_finetune_until": 3}
    if dataset == "imagenet1000":
        values |= {"train.batch_size": 1024}
    return values
