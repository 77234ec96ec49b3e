"""Published results, each with the protocol that it was measured under."""

from typing import TypedDict

from distcl.config.non_result_keys import NON_RESULT_KEYS
from distcl.config.settings import Preset
from distcl.data.sources import is_whole
from distcl.methods.resolved_config import ResolvedConfig, as_layer, resolve
from distcl.training.experiment import Experiment


class Published(TypedDict):
    final_accuracy: float
    average_accuracy: float | None
    source: str


_LVT_COLUMNS = (("cifar100", 5), ("cifar100", 10), ("cifar100", 20), ("tiny-imagenet", 10))
# The paper does not list its ImageNet-100 classes, so that column cannot be matched.
_LVT_PAPER = {
    ("finetune", None): (17.27, 8.62, 4.73, 7.87),
    ("er", 200): (21.94, 14.23, 9.90, 8.79),
    ("icarl", 200): (30.12, 22.38, 12.62, 8.64),
    ("derpp", 200): (27.46, 21.76, 15.16, 11.16),
    ("lvt", 200): (39.68, 35.41, 20.63, 17.34),
    ("er", 500): (27.97, 21.54, 15.36, 10.15),
    ("icarl", 500): (35.95, 30.25, 20.05, 10.69),
    ("derpp", 500): (38.39, 36.15, 21.65, 19.33),
    ("lvt", 500): (44.73, 43.51, 26.75, 23.97),
}
_DKT_LOGS = {
    ("cifar100", 5, 2000): (67.17, 76.91),
    ("cifar100", 10, 2000): (63.45, 75.69),
    ("cifar100", 20, 2000): (59.20, 74.37),
    ("imagenet100", 10, 2000): (68.74, 77.62),
    ("imagenet1000", 10, 20_000): (58.93, 70.52),
}
_PROTOCOL = ("scenario.order", "scenario.order_seed", "train.epochs", "train.batch_size")
_ABLATIONS = ("method.injection_head", "method.accumulation_head", "method.duplex", "method.finetune_epochs")


def published_result(experiment: Experiment) -> Published | None:
    """The papers' figure for this experiment, if it has their data, tasks and memory.

    The network and schedule must be theirs or the medium preset's. The source says what differs.
    """
    settings, stream = experiment.config.settings, experiment.stream
    name, dataset, tasks = settings.method.name, settings.dataset, len(stream.tasks)
    memory = settings.memory.size if experiment.config.method.keeps_memory else None
    if name == "dkt" and (dataset, tasks, memory) in _DKT_LOGS:
        final, average = _DKT_LOGS[dataset, tasks, memory or 0]
        result = Published(final_accuracy=final, average_accuracy=average, source="DKT authors' logs")
    elif (name, memory) in _LVT_PAPER and (dataset, tasks) in _LVT_COLUMNS:
        final = _LVT_PAPER[name, memory][_LVT_COLUMNS.index((dataset, tasks))]
        result = Published(final_accuracy=final, average_accuracy=None, source="LVT paper")
    else:
        return None
    images = sum(len(task.train_rows) for task in stream.tasks)
    if images < len(stream.train.labels) or not is_whole(dataset, len(stream.order), images):
        return None
    if len({len(task.classes) for task in stream.tasks}) > 1:
        return None
    if not _follows(experiment.config, "paper"):
        if not _follows(experiment.config, "medium"):
            return None
        result["source"] += "; larger network, longer schedule"
    if _goes_beyond_paper(experiment.config):
        result["source"] += "; without distcl's additions"
    return result


def _goes_beyond_paper(config: ResolvedConfig) -> bool:
    return config.settings.method.name == "lvt" and config.settings.method.beyond_paper


def _follows(config: ResolvedConfig, preset: Preset) -> bool:
    names = as_layer({key: config.values[key] for key in ("dataset", "method.name")}, "published")
    expected = resolve({}, names, preset).values
    keys = {
        key for key in expected if key.startswith(("model.", "augment.", "images.")) or key in _PROTOCOL + _ABLATIONS
    }
    policy = resolve({}, names, "paper").values["memory.policy"]
    own_memory = config.values["memory.policy"] == policy or _goes_beyond_paper(config)
    return own_memory and all(config.values[key] == expected[key] for key in keys - NON_RESULT_KEYS)
