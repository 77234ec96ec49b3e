"""The options of a search: its sampler, budget, pruning and objective."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from distcl.config.settings import Section

Sampler = Literal["grid", "tpe", "random"]
Objective = Literal["final", "average"]
MAX_TRIALS = 10_000
DEFAULT_SAMPLED_TRIALS = 20


class SearchOptions(Section):
    sampler: Sampler = "grid"
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    minutes: PositiveFloat | None = None
    gpu_hours: PositiveFloat | None = None
    prune: bool = False
    prune_budget: float = Field(0.25, gt=0, le=1)
    objective: Objective = "final"
    first_tasks: PositiveInt | None = None
    confirm: PositiveInt | None = None
    confirm_seeds: int = Field(3, ge=2, le=100)

    @property
    def is_timed(self) -> bool:
        return bool(self.minutes or self.gpu_hours)

    def as_arguments(self) -> list[str]:
        arguments = []
        for name, value in self.model_dump(exclude_defaults=True).items():
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return arguments

    @model_validator(mode="after")
    def _each_option_acts(self) -> Self:
        for option, needed in (("prune_budget", "prune"), ("confirm_seeds", "confirm")):
            if option in self.model_fields_set and not getattr(self, needed):
                raise ValueError(f"--{option.replace('_', '-')} acts only with --{needed}")
        return self
