"""The mark by which a setting declares the values that `--space wide` tries."""

import math
from dataclasses import dataclass

from distcl.config.keys import Json

STEPS_IN_A_DECADE = (1, 2, 5)
"""A score's noise hides finer differences."""


@dataclass(frozen=True)
class Searched:
    """Gives a setting its values in `--space wide`, as in `Annotated[float, Searched(0.1, 10)]`.

    That means 0.1, 0.2, 0.5, 1, 2, 5 and 10. `Searched()` means all values of a `bool` or a `Literal`.
    """

    low: float | None = None
    high: float | None = None
    values: tuple[Json, ...] = ()
    """Further values, or the only ones."""
    at_size: int | None = None
    """For a length in pixels: the image size that the values are for. They are scaled to any other."""

    def __post_init__(self) -> None:
        if (self.low, self.high) != (None, None) and not 0 < (self.low or 0) < (self.high or 0) < math.inf:
            raise ValueError(f"Searched needs 0 < low < high, not {self.low} and {self.high}. Give 0 in values.")

    def listed(self) -> list[Json]:
        return [*self.values, *(steps_between(self.low, self.high) if self.low and self.high else [])]


def steps_between(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (float(f"{step}e{decade}") for decade in decades for step in STEPS_IN_A_DECADE)
    return [step for step in steps if low <= step <= high]


WEIGHT = Searched(0.1, 10)
"""For the weight of a loss term that is about as large as a cross-entropy."""
TEMPERATURE = Searched(values=(1, 2, 4, 8))
