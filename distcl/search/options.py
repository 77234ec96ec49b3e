"""The options of a search: its sampler, budget, pruning and objective."""

import math
from contextlib import suppress
from typing import Literal, Self

from optuna.samplers import BaseSampler
from pydantic import Field, InstanceOf, PositiveFloat, PositiveInt, field_validator, model_validator

from distcl.config.settings import Section
from distcl.metrics import Objective

Sampler = Literal["grid", "tpe", "random"]
MAX_TRIALS = 10_000
DEFAULT_SAMPLED_TRIALS = 20


class SearchOptions(Section):
    sampler: Sampler | InstanceOf[BaseSampler] = "grid"
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    minutes: PositiveFloat | None = None
    gpu_hours: PositiveFloat | None = None
    prune: bool = False
    prune_budget: float = Field(0.25, gt=0, le=1)
    objective: Objective = "final"
    first_tasks: PositiveInt | None = None
    confirm: PositiveInt | None = None
    confirm_seeds: int = Field(3, ge=2, le=100)
    budget: int | str | None = None
    """What a race may spend: a number of task trainings, or hours as in 8h."""
    verdict: bool = True
    verdict_seeds: int = Field(5, ge=2, le=100)

    @property
    def hours(self) -> float | None:
        """The most GPU-hours to spend."""
        return float(self.budget.removesuffix("h")) if isinstance(self.budget, str) else self.gpu_hours

    @property
    def is_timed(self) -> bool:
        return bool(self.minutes or self.hours)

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
    def _trainings_or_hours(cls, value: object) -> int | str | None:
        if value is None:
            return None
        text = str(value).strip().lower()
        with suppress(ValueError):
            if text.endswith("h") and 0 < float(text[:-1]) < math.inf:
                return f"{text[:-1].strip()}h"
            if int(text) > 0:
                return int(text)
        raise ValueError("it should be a number of task trainings, such as 100, or of GPU-hours, such as 8h")

    @model_validator(mode="after")
    def _each_option_acts(self) -> Self:
        for option, needed in (("prune_budget", "prune"), ("confirm_seeds", "confirm")):
            if option in self.model_fields_set and not getattr(self, needed):
                raise ValueError(f"--{option.replace('_', '-')} acts only with --{needed}")
        if "verdict_seeds" in self.model_fields_set and not self.verdict:
            raise ValueError("--verdict-seeds cannot act with --no-verdict")
        if self.budget and (self.prune or self.confirm):
            raise ValueError("--budget prunes and adds seeds by itself, so it takes neither --prune nor --confirm")
        if self.budget and self.is_adaptive:
            raise ValueError(f"--budget chooses its own points, so it cannot use the sampler {self.sampler_name}")
        if isinstance(self.budget, str) and self.gpu_hours:
            raise ValueError("--budget and --gpu-hours both give the hours. Keep one of them")
        return self
