"""The settings that cannot act in an experiment: given the other settings, or given its data and its tasks."""

import math
from collections.abc import Iterable

from distcl.config.presets import NAMED_DATASETS
from distcl.experiment.experiment import Experiment
from distcl.experiment.inactive_rules import Rules, inactive_settings
from distcl.plugins.registry import BUILT_IN

SEARCH_ONLY = ("scenario.validation", "scenario.fold", "scenario.verdict_share")
_REPLAY_IN_EPOCHS = ("dkt", "dytox", "dynamic-er", "icarl", "wa")


def inactive_in_all(experiments: Iterable[Experiment], keys: Iterable[str], tasks: int | None = None) -> dict[str, str]:
    """Those of `keys` that act in none of the experiments, each with a cause. `tasks` counts only the first ones."""
    left, causes = set(keys), dict[str, str]()
    for experiment in experiments:
        if not left:
            break
        found = inactive_in(experiment, tasks)
        left -= experiment.config.values.keys() - found.keys()
        causes = found | causes
    return {key: causes[key] for key in sorted(left) if key in causes}


def inactive_in(experiment: Experiment, tasks: int | None = None) -> dict[str, str]:
    numbers = range(1, len(experiment.stream.tasks) + 1)[len(experiment.inherited) : tasks]
    rules = [*_of_the_data(experiment), *_of_the_tasks(experiment, numbers)]
    found = {key: cause for holds, keys, cause in reversed(rules) if holds for key in keys.split()}
    return found | inactive_settings(experiment.config)


def _of_the_data(experiment: Experiment) -> Rules:
    settings, stream = experiment.config.settings, experiment.stream
    scenario, has_validation = settings.scenario, stream.train.reserved.any()
    yield settings.dataset in NAMED_DATASETS, "scenario.group_by", "a named data set is used as it was published"
    listing = stream.train.listing
    yield listing and not listing.paths, "layout", "the data is not a folder of image files"
    yield not experiment.is_search, " ".join(SEARCH_ONLY), "only a search holds training images out"
    yield has_validation, "scenario.validation", "the data has a validation split of its own"
    yield not has_validation, "scenario.verdict_share", "the data has no validation split of its own"
    draws = experiment.is_search or scenario.images_per_class or scenario.test_share
    yield not draws, "scenario.split_seed", "all training images are trained on"


def _of_the_tasks(experiment: Experiment, numbers: range) -> Rules:
    settings, stream = experiment.config.settings, experiment.stream
    train, learnt = settings.train, f"in task {numbers[0]}" if len(numbers) == 1 else f"in {len(numbers)} tasks"
    idle = set.intersection(*(experiment.idle_settings(task) for task in numbers))
    yield idle, " ".join(idle), f"the method has no use for it {learnt}, with these settings"
    if settings.method.name not in BUILT_IN:
        return
    # At most, since some methods add the exemplars, or all earlier images, to an epoch.
    rows = len(stream.train_rows(numbers[-1]))
    if settings.method.name != "joint":
        replayed = settings.memory.capacity(len(stream.order)) if settings.method.name in _REPLAY_IN_EPOCHS else 0
        rows = min(rows, max(len(stream.tasks[task - 1].train_rows) for task in numbers) + replayed)
    is_outdone = (train.epochs + 1) * math.ceil(rows / train.batch_size) <= train.min_steps
    yield is_outdone, "train.epochs", f"train.min_steps is {train.min_steps}, which gives every task more epochs"
    if settings.method.name == "dkt" and settings.method.finetune_epochs:
        is_early = all(task <= settings.method.last_early_task(len(stream.tasks[task - 1].classes)) for task in numbers)
        yield is_early, "method.finetune_epochs", "method.short_finetune_until covers every task"
