"""Turns dotted keys into checked settings, or into one message that names the mistake."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from distcl.config.keys import Json, Values
from distcl.config.per_task import MOST_VALUES, PER_TASK, at_task, is_per_task, length_of, may_vary
from distcl.config.settings import SECTIONS, Added, AnySettings
from distcl.config.yaml_file import Entry, Layer
from distcl.errors import InputError, suggestion

Options = TypeVar("Options", bound=BaseModel)


@cache
def fields_by_key(schema: type[AnySettings]) -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in schema.model_fields.items():
        section: Any = field.annotation
        fields |= {f"{name}.{k}": f for k, f in section.model_fields.items()} if name in SECTIONS else {name: field}
    return fields


@cache
def old_values(schema: type[AnySettings]) -> Values:
    """For each setting that is marked as `Added`, the value that gives the behaviour from before it."""
    fields = fields_by_key(schema).items()
    return {key: mark.old_value for key, field in fields for mark in field.metadata if isinstance(mark, Added)}


def members(annotation: object) -> list[Any]:
    """The types of a union, or the one type, without their constraints and without None."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in members(each)]
    return [] if annotation is NoneType else [annotation]


def with_one_limit(layer: Layer) -> Layer:
    """Either of memory.size and memory.per_class replaces the other in the layers below."""
    for key, other in (("memory.per_class", "memory.size"), ("memory.size", "memory.per_class")):
        if key in layer and layer[key].value is not None:
            return {other: Entry(None, layer[key].source)} | layer
    return layer


def validate(schema: type[AnySettings], layer: Layer) -> AnySettings:
    """The settings of task 1."""
    return _of_each_task(schema, layer)[0][0]


def validated_values(schema: type[AnySettings], layer: Layer) -> Values:
    """Every setting, those with a value for each task included."""
    settings, varying = _of_each_task(schema, layer)
    return settings[0].flat() | varying


def _of_each_task(schema: type[AnySettings], layer: Layer) -> tuple[list[AnySettings], Values]:
    varying = {key: validate_key(schema, key, entry) for key, entry in layer.items() if is_per_task(entry.value)}
    layers = (
        layer | {key: Entry(at_task(value, task), layer[key].source) for key, value in varying.items()}
        for task in range(1, max(map(length_of, varying.values()), default=1) + 1)
    )
    return [_of_one_task(schema, each) for each in layers], varying


def _of_one_task(schema: type[AnySettings], layer: Layer) -> AnySettings:
    sections: dict[str, dict[str, object]] = {section: {} for section in SECTIONS}
    nested: dict[str, object] = dict(sections)
    for key, entry in layer.items():
        _check_known(schema, key, entry)
        section, _, name = key.rpartition(".")
        (sections[section] if section else nested)[name] = _as_typed(schema, key, entry.value)
    try:
        return schema.model_validate(nested)
    except ValidationError as error:
        key = _key_of(error.errors()[0])
        problems = [problem for problem in error.errors() if _key_of(problem) == key]
        raise InputError(_explain(key, layer.get(key), problems)) from error


def validate_key(schema: type[AnySettings], key: str, entry: Entry) -> Json:
    """One value on its own, as its setting's type."""
    _check_known(schema, key, entry)
    if is_per_task(entry.value):
        return _per_task(schema, key, entry)
    try:
        return _adapter(schema, key).validate_python(_as_typed(schema, key, entry.value))
    except ValidationError as error:
        raise InputError(_explain(key, entry, error.errors())) from error


def _per_task(schema: type[AnySettings], key: str, entry: Entry) -> Json:
    """In its shortest form, so that equal schedules are equal settings."""
    if not (may_vary(key) and set(members(fields_by_key(schema)[key].annotation)) <= {int, float}):
        raise InputError(f"{entry.source}: {key} must be the same in every task.")
    fields = cast(Mapping[str, object], entry.value)
    given = as_list(fields[PER_TASK], MOST_VALUES)
    if len(fields) > 1 or not 0 < len(given) <= MOST_VALUES or any(map(is_per_task, given)):
        form = f"{{{PER_TASK}: [FIRST, SECOND, ...]}}"
        raise InputError(f"{entry.source}: write {key} as {form}, with up to {MOST_VALUES:,} numbers.")
    values = [validate_key(schema, key, Entry(value, entry.source)) for value in given]
    while len(values) > 1 and values[-1] == values[-2]:
        values.pop()
    return {PER_TASK: values} if len(values) > 1 else values[0]


def as_list(value: Any, most: int) -> list[Any]:
    """From a list, a range, an array or a single value. One that is too long is cut to `most` + 1."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value[: most + 1]) if isinstance(value, list | tuple | range) else [value]


def _as_typed(schema: type[AnySettings], key: str, value: object) -> object:
    """pydantic takes the text 100.0 for a whole number, but not 1e2."""
    is_scientific = isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]*)?[eE]\+?[0-9]{1,2}", value)
    is_whole = is_scientific and members(fields_by_key(schema)[key].annotation) == [int]
    return f"{Decimal(str(value)):f}" if is_whole else value


@cache
def _adapter(schema: type[AnySettings], key: str) -> TypeAdapter[Json]:
    field = fields_by_key(schema)[key]
    annotation: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _check_known(schema: type[AnySettings], key: str, entry: Entry) -> None:
    if key not in fields_by_key(schema):
        raise InputError(f"{entry.source}: unknown setting {key}. {suggestion(key, fields_by_key(schema))}")


def _key_of(problem: ErrorDetails) -> str:
    return ".".join(map(str, problem["loc"][: 2 if problem["loc"][0] in SECTIONS else 1]))


def _cause(problem: ErrorDetails) -> str:
    """pydantic's message, as the end of a sentence."""
    return re.sub("(Input|String) should", "it should", problem["msg"].removeprefix("Value error, "))


def _explain(key: str, entry: Entry | None, problems: list[ErrorDetails]) -> str:
    # A union fails once for each of its members.
    causes = (_cause(problem).partition(", unable to")[0] for problem in problems)
    cause = ", or ".join(dict.fromkeys(causes))
    if entry is None:
        return f"{key}: {cause}."
    shown = "empty" if entry.value is None else str(entry.value)[:80]
    return f"{entry.source}: {key} cannot be {shown}: {cause}" + ("" if cause.endswith("?") else ".")


def options_from(model: type[Options], **values: object) -> Options:
    """Checks options, naming a bad one by its flag. `None` leaves an option at its default."""
    try:
        return model(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        cause = _cause(problem)
        if not problem["loc"]:
            raise InputError(f"{cause[0].upper()}{cause[1:]}.") from error
        flag = "--" + str(problem["loc"][0]).replace("_", "-")
        flag = "The kind" if flag == "--kind" else flag
        raise InputError(f"{flag} cannot be {problem['input']}: {cause}.") from error
