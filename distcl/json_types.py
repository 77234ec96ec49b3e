"""The types of values that are stored as JSON."""

from collections.abc import Mapping, Sequence

Json = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None

Values = dict[str, Json]
"""Settings under their dotted keys, such as {"train.lr": 0.1}."""
