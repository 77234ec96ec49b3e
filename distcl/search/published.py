"""Published results, each with the protocol that it was measured under."""

from functools import cache

from distcl.config.keys import NON_RESULT_KEYS
from distcl.config.settings import Preset
from distcl.config.shipped import shipped_files
from distcl.config.table_file import TableFile
from distcl.data.sources.source import is_whole
from distcl.experiment.experiment import Experiment
from distcl.experiment.resolved_config import ResolvedConfig, as_layer, resolve
from distcl.metrics import Published

_TABLES = ("lvt", "lvt-tiny-imagenet", "dkt", "dkt-imagenet100", "dkt-imagenet1000")
_PROTOCOL = ("scenario.order", "scenario.order_seed", "train.epochs", "train.batch_size")
_ABLATIONS = ("method.injection_head", "method.accumulation_head", "method.duplex", "method.finetune_epochs")


def published_result(experiment: Experiment) -> Published | None:
    """The papers' figure for this experiment, if it has their data, tasks and memory.

    The network and schedule must be theirs or the medium preset's. The source says what differs.
    """
    settings, stream = experiment.config.settings, experiment.stream
    dataset, memory = settings.dataset, settings.memory.size if experiment.config.method.keeps_memory else None
    if (result := _look_up(settings.method.name, dataset, len(stream.tasks), memory)) is None:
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
    if experiment.config.has_additions:
        result["source"] += "; without distcl's additions"
    return result


def _look_up(method: str, dataset: str, tasks: int, memory: int | None) -> Published | None:
    """Among the variants that are a method at its paper preset, in the shipped tables."""
    wanted = {"memory.size": memory, "scenario.tasks": tasks}
    for table in _tables():
        fixed = {key: entry.value for key, entry in table.layer(table.settings).items()}
        variant = table.variants.get(method)
        if variant is None or variant.settings or fixed["dataset"] != dataset:
            continue
        axes = [axis for axis in table.axes if wanted[axis] is not None]
        figures = table.published(method, axes).get(tuple(str(wanted[axis]) for axis in axes))
        if figures and all(fixed.get(key, str(value)) == str(value) for key, value in wanted.items()):
            final, average = figures["final_accuracy"], figures.get("average_accuracy")
            return Published(final_accuracy=final, average_accuracy=average, source=str(variant.source or table.source))
    return None


@cache
def _tables() -> list[TableFile]:
    return [TableFile.read(shipped_files("tables")[name]) for name in _TABLES]


def _follows(config: ResolvedConfig, preset: Preset) -> bool:
    names = as_layer({key: config.values[key] for key in ("dataset", "method.name")}, "published")
    expected = resolve({}, names, preset).values
    keys = {
        key for key in expected if key.startswith(("model.", "augment.", "images.")) or key in _PROTOCOL + _ABLATIONS
    }
    keys -= set() if config.settings.images.mirror else {"images.mirror"}  # a preset may have it, but no paper does
    policy = resolve({}, names, "paper").values["memory.policy"]
    own_memory = config.values["memory.policy"] == policy or config.has_additions
    return own_memory and all(config.values[key] == expected[key] for key in keys - NON_RESULT_KEYS)
