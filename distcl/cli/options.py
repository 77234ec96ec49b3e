"""The options that several commands take."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from distcl.errors import InputError

Dataset = Annotated[
    str | None,
    Argument(metavar="DATASET", help="cifar100, tiny-imagenet, imagenet100, imagenet1000, digits, or a folder."),
]
Method = Annotated[
    str | None,
    Option(metavar="NAME", help="lvt (default), dkt, er, another built-in method, or your FILE.py."),
]
Preset = Annotated[
    str | None,
    Option(metavar="NAME", help="paper, medium, small or smoke. Default: paper, or small here without a GPU."),
]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="YAML settings, or lvt-plus or lvt-original, over the preset.")
]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, over the config.")]
Data = Annotated[str | None, Option(metavar="PATH", help="A local copy of the named data set.")]
Layout = Annotated[
    str | None,
    Option(metavar="KIND", help="How to read the folder, if that is in doubt: classes, splits, batches or csv."),
]
Run = Annotated[str, Argument(metavar="RUN", help="A finished run's folder or URI. It is left untouched.")]
Unknown = Annotated[
    str | None,
    Option(metavar="RATE", help="Answer unknown for unfamiliar images, and wrongly for this share of the rest: 5%."),
]
Seed = Annotated[int | None, Option(metavar="N", help="The training seed. Default: 0.")]
Out = Annotated[
    str | None,
    Option(metavar="DIR_OR_URI", help="Where results go. Default: named after the settings, in distcl-out/."),
]
Workers = Annotated[int, Option(metavar="N", help="DDP workers in each run or trial.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="An existing Ray cluster, or auto.")]
Cpus = Annotated[
    float | None, Option(metavar="N", help="CPUs for each worker. Default: 1, or all for a lone local run.")
]
Gpus = Annotated[
    float | None,
    Option(metavar="N", help="0, 1, or for one-worker trials a fraction. Default: 1, or less if measured to pay."),
]
Concurrency = Annotated[int | None, Option(metavar="N", help="The most trials at once. Default: as many as fit.")]
Prune = Annotated[bool, Option("--prune", help="Stop weak trials at task boundaries.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the settings and the plan, and train nothing.")]
Estimate = Annotated[
    bool, Option("--estimate/--no-estimate", show_default=False, help="--no-estimate makes --dry-run skip its timing.")
]
Price = Annotated[float | None, Option(metavar="MONEY", help="Of one machine-hour. --dry-run then shows the cost.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Delete the results in the folder, and start anew.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Execute the run's own copy of its method, if the original has changed or moved.")
]


def check_dry_run(dry_run: bool, estimate: bool, price: float | None = None) -> None:
    if not (estimate or dry_run):
        raise InputError("--no-estimate acts only with --dry-run.")
    if price is not None and not estimate:
        raise InputError("--price needs the estimate, so it cannot go with --no-estimate.")
    if price is not None and not dry_run:
        raise InputError("--price acts only with --dry-run.")
    if price is not None and not 0 <= price < math.inf:
        raise InputError(f"--price cannot be {price:g}: it should be a number from 0 up.")


def parse_rate(text: str | None) -> float | None:
    """From 5% or 0.05."""
    if text is None:
        return None
    number = text.strip().removesuffix("%")
    try:
        return float(number.replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError as error:
        raise InputError(f"--unknown takes a rate, such as 5% or 0.05, not {text}.") from error
