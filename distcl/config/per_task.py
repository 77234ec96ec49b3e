"""A number may take one value for each task, as in `{per_task: [1, 0.5, 0.3]}`. The last holds for later tasks too."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from distcl.config.keys import NON_RESULT_KEYS

PER_TASK = "per_task"
MOST_VALUES = 1000
_SECTIONS = ("method.", "train.", "augment.")
_THE_SAME_THROUGHOUT = NON_RESULT_KEYS | {"train.batch_size", "method.projection"}
"""Workers and GPU memory are planned for one batch size, and a projection sizes what is stored."""


def is_per_task(value: object) -> TypeGuard[Mapping[str, Sequence[Any]]]:
    return isinstance(value, Mapping) and PER_TASK in value


def may_vary(key: str) -> bool:
    return key.startswith(_SECTIONS) and key not in _THE_SAME_THROUGHOUT


def length_of(value: object) -> int:
    return len(value[PER_TASK]) if is_per_task(value) else 1


def at_task(value: Any, task: int) -> Any:
    return value[PER_TASK][min(task, length_of(value)) - 1] if is_per_task(value) else value
