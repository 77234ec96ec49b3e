"""The options that several commands take, grouped by concern."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from distcl.errors import InputError

if TYPE_CHECKING:
    from distcl.workflows.request import Request

Config = Annotated[
    Path | None, Option(metavar="FILE", help="YAML settings over the preset, or a shipped config such as lvt-plus.")
]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, over the config.")]
Layout = Annotated[
    str | None,
    Option(metavar="KIND", help="How to read the folder, if that is in doubt: classes, splits, batches or csv."),
]
Run = Annotated[str, Argument(metavar="RUN", help="A finished run's folder or URI. It is left untouched.")]
Results = Annotated[str, Argument(metavar="DIR", help="The folder or URI of a study, run or comparison.")]
Unknown = Annotated[
    str | None,
    Option(metavar="RATE", help="Answer unknown for unfamiliar images, and wrongly for this share of the rest: 5%."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Execute the run's own copy of its method, if the original has changed or moved.")
]


@dataclass(frozen=True)
class Settings:
    dataset: Annotated[
        str | None,
        Argument(metavar="DATASET", help="cifar100, tiny-imagenet, imagenet100, imagenet1000, digits, or a folder."),
    ] = None
    method: Annotated[
        str | None, Option(metavar="NAME", help="lvt (default), dkt, er, another built-in method, or your FILE.py.")
    ] = None
    preset: Annotated[
        str | None,
        Option(metavar="NAME", help="paper, medium, small or smoke. Default: paper, or small here without a GPU."),
    ] = None
    config: Config = None
    assignments: Assignments = None
    data: Annotated[str | None, Option(metavar="PATH", help="A local copy of the named data set.")] = None
    layout: Layout = None
    seed: Annotated[int | None, Option(metavar="N", help="The training seed. Default: 0.")] = None


@dataclass(frozen=True)
class Output:
    out: Annotated[
        str | None,
        Option(metavar="DIR_OR_URI", help="Where results go. Default: named after the settings, in distcl-out/."),
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Delete the results in the folder, and start anew.")] = False


@dataclass(frozen=True)
class Resources:
    workers: Annotated[int, Option(metavar="N", help="DDP workers in each run or trial.")] = 1
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="An existing Ray cluster, or auto.")] = None
    cpus_per_worker: Annotated[
        float | None, Option(metavar="N", help="CPUs for each worker. Default: 1, or all for a lone local run.")
    ] = None
    gpus_per_worker: Annotated[
        float | None,
        Option(metavar="N", help="0, 1, or for one-worker trials a fraction. Default: 1, or less if measured to pay."),
    ] = None
    concurrency: Annotated[
        int | None, Option(metavar="N", help="The most trials at once. Default: as many as fit.")
    ] = None


@dataclass(frozen=True)
class Display:
    dry_run: Annotated[bool, Option("--dry-run", help="Print the settings and the plan, and train nothing.")] = False
    estimate: Annotated[
        bool | None,
        Option(
            "--estimate/--no-estimate",
            show_default=False,
            help="Whether --dry-run times a few steps. Default: yes, except for reproduce.",
        ),
    ] = None
    price: Annotated[
        float | None, Option(metavar="MONEY", help="Of one machine-hour. --dry-run then shows the cost.")
    ] = None
    as_json: Json = False

    def __post_init__(self) -> None:
        if self.estimate is not None and not self.dry_run:
            raise InputError(f"--{'' if self.estimate else 'no-'}estimate acts only with --dry-run.")
        if self.price is not None and self.estimate is False:
            raise InputError("--price needs the estimate, so it cannot go with --no-estimate.")
        if self.price is not None and not self.dry_run:
            raise InputError("--price acts only with --dry-run.")
        if self.price is not None and not 0 <= self.price < math.inf:
            raise InputError(f"--price cannot be {self.price:g}: it should be a number from 0 up.")


def grouped(*without: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Shows Typer each dataclass among a command's parameters as its fields, apart from those named."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        parameters = inspect.signature(command).parameters
        groups: dict[str, Any] = {
            name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
        }
        fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def with_groups(**given: Any) -> Any:
            for name, group in groups.items():
                given[name] = group(**{field: given.pop(field) for field in fields[name] if field not in without})
            return command(**given)

        flat = [each for name in parameters for each in fields.get(name, {name: parameters[name]}).values()]
        shown = [each.replace(kind=each.KEYWORD_ONLY) for each in flat if each.name not in without]
        vars(with_groups)["__signature__"] = inspect.Signature(shown)
        with_groups.__annotations__ = {each.name: each.annotation for each in shown}
        return with_groups

    return decorate


def request_of(settings: Settings, *others: Output | Resources) -> "Request":
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.request import Request

    options = {name: value for group in (settings, *others) for name, value in vars(group).items()}
    return Request.from_options(**options | {"assignments": parse_assignments(settings.assignments or [])})
