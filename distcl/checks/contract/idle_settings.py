"""Checks a method's `idle_settings` against real runs. A wrong one lets trials share a state that they should not."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from distcl.checks.contract.subject import Subject, difference, learn_tasks, require
from distcl.config.keys import Json
from distcl.config.validation import fields_by_key
from distcl.errors import InputError
from distcl.experiment.experiment import Experiment
from distcl.experiment.resolved_config import ResolvedConfig, as_layer

TASKS = 3


def declares_idle_settings_truly(subject: Subject) -> None:
    """A setting that it calls idle in a task changes nothing there."""
    case = subject.experiment()
    states = learn_tasks(case, TASKS)
    for key in [key for key in case.config.values if key.startswith(("method.", "memory.")) and key != "method.name"]:
        idle_in = [task for task in range(1, TASKS + 1) if key not in case.acting_settings(task)]
        if other := next(_with_another_value(subject, case.config, key), None) if idle_in else None:
            shared = [task for task in idle_in if other.keys[task - 1] == case.keys[task - 1]]
            found = difference(learn_tasks(other, shared[-1])[-1], states[shared[-1]]) if shared else None
            require(not found, f"{key} is declared idle in task {shared and shared[-1]}, but it changes {found}.")


def _with_another_value(subject: Subject, config: ResolvedConfig, key: str) -> Iterator[Experiment]:
    value = config.values[key]
    candidates: list[Json] = [*get_args(fields_by_key(type(config.settings))[key].annotation), 2]
    if isinstance(value, int | float):
        candidates = [not value] if isinstance(value, bool) else [value * 0.5 + 0.01, value + 1, value - 1]
    for candidate in candidates:
        with suppress(InputError):
            other = config.changed(as_layer({key: candidate}, "the check"))
            if other.values[key] != value:
                yield subject.experiments.for_search(other)
