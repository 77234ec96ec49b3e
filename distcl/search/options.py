"""The options of a search: its sampler, its budget and its objective."""

from typing import Literal, Self

from optuna.samplers import BaseSampler
from pydantic import Field, InstanceOf, PositiveInt, field_validator, model_validator

from distcl.config.settings import Section
from distcl.metrics import Objective
from distcl.search.budget import hours_of, parse_budget

Sampler = Literal["grid", "tpe", "random"]
MAX_TRIALS = 10_000
DEFAULT_SAMPLED_TRIALS = 20


class SearchOptions(Section):
    sampler: Sampler | InstanceOf[BaseSampler] = "grid"
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    budget: int | str | None = None
    """What a race may spend, as `parse_budget` reads it."""
    objective: Objective = "final"
    first_tasks: PositiveInt | None = None
    verdict: bool = True
    verdict_seeds: int = Field(5, ge=2, le=100)

    @property
    def hours(self) -> float | None:
        """The most GPU-hours to spend."""
        return hours_of(self.budget) if isinstance(self.budget, str) else None

    @property
    def is_adaptive(self) -> bool:
        """Whether each point is proposed from the results of the earlier ones."""
        return self.sampler not in ("grid", "random")

    @property
    def sampler_name(self) -> str:
        return self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__

    def as_arguments(self) -> list[str]:
        arguments = []
        for name, value in self:
            if value != type(self).model_fields[name].default:
                flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
                text = self.sampler_name if name == "sampler" else str(value)
                arguments += [flag] if isinstance(value, bool) else [flag, text]
        return arguments

    @field_validator("budget", mode="before")
    @classmethod
    def _parsed(cls, value: object) -> int | str | None:
        return None if value is None else parse_budget(value)

    @model_validator(mode="after")
    def _each_option_acts(self) -> Self:
        if "verdict_seeds" in self.model_fields_set and not self.verdict:
            raise ValueError("--verdict-seeds cannot act with --no-verdict")
        if self.budget and self.is_adaptive:
            raise ValueError(f"--budget chooses its own points, so it cannot use the sampler {self.sampler_name}")
        return self
