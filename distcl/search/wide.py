"""The wide space: every setting that declares its values, and a user's own options around their starting values."""

from contextlib import suppress
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from distcl.config.keys import Json
from distcl.config.per_task import is_per_task
from distcl.config.searched import Searched, steps_between
from distcl.config.validation import fields_by_key, members, validate_key
from distcl.config.yaml_file import Entry
from distcl.errors import InputError
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.methods.additions import own_options

AROUND_ZERO = (0.001, 1)
SPREAD = 10
"""A user's own number is tried up to this many times smaller and larger."""


def wide_dimensions(start: ResolvedConfig) -> dict[str, list[Json]]:
    """Each includes the starting value, and has its numbers in order."""
    schema, own = type(start.settings), {f"method.{name}" for name in own_options(start.method.Options)}
    dimensions = {}
    for key, field in fields_by_key(schema).items():
        first, mark = start.values[key], next((each for each in field.metadata if isinstance(each, Searched)), None)
        if is_per_task(first) or not (mark or key in own):
            continue
        values = [first]
        for value in _declared(mark, field, start) if mark else _named_choices(field) or _around(first):
            with suppress(InputError):  # a value beyond the setting's limits
                values.append(validate_key(schema, key, Entry(value, "the wide space")))
        values = [value for place, value in enumerate(values) if value not in values[:place]]
        if len(values) > 1:
            numbers = [value for value in values if isinstance(value, int | float)]
            dimensions[key] = [*sorted(numbers), *(value for value in values if value not in numbers)]
    return dimensions


def _declared(mark: Searched, field: FieldInfo, start: ResolvedConfig) -> list[Json]:
    if mark.at_size:
        scale = start.settings.images.size / mark.at_size
        return [round(scale * value) for value in mark.listed() if isinstance(value, int | float)]
    return mark.listed() or _named_choices(field)


def _named_choices(field: FieldInfo) -> list[Json]:
    """None is among them, for the settings that take it."""
    types = members(field.annotation)
    choices: list[Json] = [False, True] if bool in types else []
    choices += [value for each in types if get_origin(each) is Literal for value in get_args(each)]
    return [*choices, None] if choices else []


def _around(first: Json) -> list[Json]:
    if isinstance(first, int):  # often a count, by which time or memory grows
        return [first // 2, first * 2 or 1]
    if not isinstance(first, float):
        return []
    steps = steps_between(abs(first) / SPREAD, abs(first) * SPREAD) if first else steps_between(*AROUND_ZERO)
    return [-step if first < 0 else step for step in steps]
