"""The commands to run before training: they check a method or a machine, or fetch what it will need."""

import math
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from distcl.cli.options import Assignments, Config, Json, Settings, grouped, request_of
from distcl.cli.views.output import busy, say, show, show_json
from distcl.errors import DistclError, InputError


def check(
    method: Annotated[str, Argument(metavar="METHOD", help="FILE.py, FILE.py:Class, module:Class or a built-in name.")],
    config: Config = None,
    assignments: Assignments = None,
    one_worker: Annotated[bool, Option("--one-worker", help="Leave out the check on two workers.")] = False,
    as_json: Json = False,
) -> None:
    """Check a method against distcl's contract, with short runs on the digits. It needs no Ray and no GPU."""
    import torch

    from distcl.checks.contract.subject import Subject
    from distcl.checks.contract.suite import CHECKS, ON_ONE_WORKER, run_checks
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.request import Request
    from distcl.workflows.unused_settings import refuse_unused

    torch.set_num_threads(1)  # so that runs can be compared bit for bit
    request = Request(method=method, config=config, assignments=parse_assignments(assignments or []))
    subject = Subject(request.given())
    # A wrong name or setting is one error, and not a breach of every check.
    refuse_unused(request, [subject.experiment()])
    findings = []
    for finding in run_checks(subject, ON_ONE_WORKER if one_worker else CHECKS):
        description, breach = finding.facts["description"], finding.reason
        findings.append({"check": finding.check, "description": description, "breach": breach})
        line = f"FAILED  {description} {breach}" if breach else f"passed  {description}"
        (say if as_json else show)(line, style="red" if breach else "")
    if as_json:
        show_json({"checks": findings})
    if failed := sum(finding["breach"] is not None for finding in findings):
        raise DistclError(f"{method} failed {failed} of {len(findings)} checks.")


if TYPE_CHECKING:
    from distcl.checks.runner import Finding

SECONDS_TO_START_AND_END = 5


def doctor(
    methods: Annotated[
        str | None,
        Option(metavar="A,B", help="Built-in names or your FILE.py. Default: check all, and time lvt, dkt and er."),
    ] = None,
    minutes: Annotated[float, Option(metavar="N", help="The time limit. With more, it also times compiled steps.")] = 2,
    as_json: Json = False,
) -> None:
    """Check this machine and the fast paths on it, and time the paper steps. It needs no Ray and no data."""
    if not 0 < minutes < math.inf:
        raise InputError(f"--minutes cannot be {minutes:g}: it should be a number above 0.")
    deadline = time.monotonic() + 60 * minutes - SECONDS_TO_START_AND_END

    from distcl.checks.doctor.suite import examine, fastest
    from distcl.costs.dry_run import on_noise
    from distcl.experiment.resolved_config import set_options
    from distcl.plugins.registry import BUILT_IN

    # A wrong name is one error, and not a failure of every check.
    names = [on_noise(name.strip(), {}).config.settings.method.name for name in methods.split(",")] if methods else None
    write, findings = say if as_json else show, []
    for finding in examine(names, deadline - time.monotonic()):
        findings.append(finding)
        outcome = "FAILED" if finding.outcome == "failed" else finding.outcome
        write(f"{outcome:8} {finding.check}: {_detail(finding)}", style="red" if outcome == "FAILED" else "")
    best = fastest(findings)
    for method, facts in best.items():
        settings = facts["settings"]
        assert isinstance(settings, dict)
        is_timed_by_runs = "train.cuda_kernels" in settings and method in BUILT_IN
        options = "each run finds it by itself" if is_timed_by_runs else " ".join(set_options(settings))
        write(f"fastest  {method}: {facts['variant']} ({options or 'the defaults'})", style="bold")
    if as_json:
        show_json({"checks": findings, "fastest": best})
    if failed := sum(finding.outcome == "failed" for finding in findings):
        raise DistclError(f"{failed} of {len(findings)} checks failed.")


def _detail(finding: "Finding") -> str:
    facts = finding.facts
    if finding.reason:
        return finding.reason
    if "images_a_second" in facts:
        return f"{facts['images_a_second']:,.1f} images/s in {facts['precision']}, at {facts['images_a_step']} a step"
    if "precision" in facts:
        return f"they agree with eager torch in {facts['precision']}"
    shown = {name: " and ".join(map(str, each)) if isinstance(each, list) else each for name, each in facts.items()}
    shown |= {name: "yes" if each else "no" for name, each in facts.items() if isinstance(each, bool)}
    return ", ".join(f"{name} {each or 'none'}" for name, each in shown.items())


@grouped("seed")
def fetch(settings: Settings) -> None:
    """Download and decode a data set, and any pretrained weights, for machines that have no network."""
    from distcl.data.cache import cache_folder
    from distcl.data.sources.source import Source
    from distcl.models.pretrained_weights import download_weights
    from distcl.models.resnet import pretrained_name

    with busy("Fetching"):
        config = request_of(settings).resolve()
        source = Source(config.settings)
        train, test = (len(source.split(name).labels) for name in ("train", "test"))
        show(f"{config.settings.dataset} is ready in {cache_folder()}: {train:,} training and {test:,} test images.")
        if (backbone := pretrained_name(config.settings.model)) and not config.values.get("model.weights"):
            download_weights(backbone)
            show(f"The weights of {backbone} are in the Hugging Face cache.")
