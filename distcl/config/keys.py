"""Settings as plain values under dotted keys. It needs no pydantic, so that `distcl status` starts quickly."""

from collections.abc import Mapping, Sequence

Json = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None

Values = dict[str, Json]
"""Settings under their dotted keys, such as {"train.lr": 0.1}."""


NON_RESULT_KEYS = frozenset(
    {"dataset", "data", "layout", "preset", "model.weights", "images.resident_mb"}
    | {"train.save_seconds", "train.stall_minutes"}
)
UNTIL_TIMED = {"cuda_graphs": False, "cuda_kernels": True, "compile": False}
"""The fast paths that may be set to auto, in the order in which they are timed, with the values that they start at."""


def short_key(key: str) -> str:
    return key.removeprefix("method.")


def short_value(value: object) -> str:
    if isinstance(value, Mapping) and "per_task" in value:
        return "/".join(map(short_value, value["per_task"]))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
