"""Points as vectors, by whose distances a model can tell which are alike."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from distcl.config.keys import Json, Values
from distcl.search.space import Point, Range, Space, are_numbers

NAMED_DISTANCE = 0.5
"""Between two named values of a setting. The ends of a number's range are 1 apart."""


class Positions:
    def __init__(self, space: Space, start: Values) -> None:
        """A setting that a point lacks has its value in `start`."""
        self.space, self.start = space, start
        widths = [self._columns(key, []).shape[1] for key in space.dimensions]
        self.setting_of_column = np.repeat(np.arange(len(widths)), widths)

    def of(self, points: Sequence[Point]) -> np.ndarray:
        values = {key: [point.get(key, self.start[key]) for point in points] for key in self.space.dimensions}
        return np.hstack([self._columns(key, each) for key, each in values.items()])

    def changes(self, positions: np.ndarray) -> np.ndarray:
        """In how many settings each differs from the start."""
        first_columns = np.unique(self.setting_of_column, return_index=True)[1]
        return np.logical_or.reduceat(positions != self.of([{}]), first_columns, axis=1).sum(1)

    def _columns(self, key: str, values: list[Json]) -> np.ndarray:
        choices = self.space.dimensions[key]
        if isinstance(choices, list) and not are_numbers(choices):
            is_chosen = np.array([[value == choice for choice in choices] for value in values], float)
            return is_chosen.reshape(len(values), len(choices)) * NAMED_DISTANCE / math.sqrt(2)
        numbers = np.array([value if isinstance(value, int | float) else 0 for value in values], float)
        if isinstance(choices, Range):
            return choices.share_of(numbers)[:, None]
        # By rank, which suits linear and logarithmic spacing alike.
        return np.interp(numbers, sorted(cast(list[float], choices)), np.linspace(0, 1, len(choices)))[:, None]
