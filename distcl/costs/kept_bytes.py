"""Counts what a method carries from task to task besides its network."""

from dataclasses import dataclass

from torch import nn

from distcl.errors import InputError
from distcl.experiment.experiment import Experiment
from distcl.methods.base import AnyMethod
from distcl.methods.growing import add_classes
from distcl.metrics import KeptBytes
from distcl.plugins.registry import BUILT_IN, short_name

LOGIT_BYTES = 4


@dataclass(frozen=True)
class Keeping:
    """What an experiment's method keeps after its last task."""

    image: int
    """The bytes of one image, at the network's input size."""
    logits: int
    """The bytes of one exemplar's logits. 0 if the method never reads them."""
    statistics: int
    all_images: int | None
    """How many training images there are, if the method goes back to all of them."""

    @classmethod
    def of(cls, experiment: Experiment) -> "Keeping":
        settings, tasks = experiment.config.settings, experiment.stream.tasks
        method = grown_method(experiment)
        outputs = max(tasks[-1].classes.stop, getattr(settings.model, "outputs", None) or 0)
        later = (each.method(each.settings).keeps_logits for each in experiment.config.by_task[1:])
        keeps_logits = method.keeps_logits or any(later) or _may_use(experiment, "stored_logits", "memory.logits")
        keeps_all = method.keeps_all_images or (experiment.config.code and _may_use(experiment, "rows_so_far"))
        return cls(
            3 * settings.images.size**2,
            LOGIT_BYTES * outputs * keeps_logits,
            _statistics_bytes(method),
            len(experiment.stream.train_rows(len(tasks))) if keeps_all else None,
        )

    def with_exemplars(self, count: int) -> KeptBytes:
        images, logits = self.image * (self.all_images or count), self.logits * count
        return KeptBytes(
            total=images + logits + self.statistics, images=images, logits=logits, statistics=self.statistics
        )

    def exemplars_within(self, budget: int) -> int:
        return (budget - self.statistics) // (self.image + self.logits)


def exemplars_within(budget: int, experiment: Experiment) -> int:
    """The largest memory with which the method keeps at most `budget` bytes."""
    keeping, classes = Keeping.of(experiment), len(experiment.stream.order)
    if (least := keeping.with_exemplars(classes)["total"]) > budget:
        name = short_name(experiment.config.settings.method.name)
        raise InputError(
            f"With one exemplar for each class, {name} keeps {least:,} bytes, more than the {budget:,} given."
        )
    return keeping.exemplars_within(budget)


def grown_method(experiment: Experiment) -> AnyMethod:
    """Untrained, but with the shapes that it has after the last task."""
    method = experiment.config.method(experiment.config.settings)
    for task in experiment.stream.tasks:
        add_classes(method, len(task.classes))
    return method


def _statistics_bytes(method: AnyMethod) -> int:
    """Every stored buffer and extra state, apart from the backbone's and batch norms', which belong to the network."""
    norms = (each for each in method.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm))
    of_network = {buffer for part in (method.backbone, *norms) for buffer in part.buffers()}
    stored = method.state_dict()
    buffers = sum(each.nbytes for name, each in method.named_buffers() if name in stored and each not in of_network)
    extras = (name for name in stored if name.endswith("_extra_state") and not name.startswith("backbone."))
    return buffers + sum(stored[name].nbytes for name in extras)


def _may_use(experiment: Experiment, *names: str) -> bool:
    """A user's method need declare nothing, so its code is searched. One without a file may use anything."""
    config = experiment.config
    if config.code is None:
        return config.settings.method.name not in BUILT_IN
    return any(name in source for name in names for source in config.code.files.sources.values())
