"""Turns dotted keys into checked settings, or into one message that names the mistake."""

import re
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from distcl.config.keys import Json, Values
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


def with_one_limit(layer: Layer) -> Layer:
    """Either of memory.size and memory.per_class replaces the other in the layers below."""
    for key, other in (("memory.per_class", "memory.size"), ("memory.size", "memory.per_class")):
        if key in layer and layer[key].value is not None:
            return {other: Entry(None, layer[key].source)} | layer
    return layer


def validate(schema: type[AnySettings], layer: Layer) -> AnySettings:
    sections: dict[str, dict[str, object]] = {section: {} for section in SECTIONS}
    nested: dict[str, object] = dict(sections)
    for key, entry in layer.items():
        _check_known(schema, key, entry)
        section, _, name = key.rpartition(".")
        (sections[section] if section else nested)[name] = entry.value
    try:
        return schema.model_validate(nested)
    except ValidationError as error:
        key = _key_of(error.errors()[0])
        problems = [problem for problem in error.errors() if _key_of(problem) == key]
        raise InputError(_explain(key, layer.get(key), problems)) from error


def validate_key(schema: type[AnySettings], key: str, entry: Entry) -> Json:
    """One value on its own, as its setting's type."""
    _check_known(schema, key, entry)
    try:
        return _adapter(schema, key).validate_python(entry.value)
    except ValidationError as error:
        raise InputError(_explain(key, entry, error.errors())) from error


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
