import math
import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from distcl.cli import options as shared
from distcl.cli.views.output import say, show, show_json
from distcl.errors import DistclError, InputError

if TYPE_CHECKING:
    from distcl.checks.runner import Finding

SECONDS_TO_START_AND_END = 5


def doctor(
    methods: Annotated[
        str | None,
        Option(metavar="A,B", help="Built-in names or your FILE.py. Default: check all, and time lvt, dkt and er."),
    ] = None,
    minutes: Annotated[float, Option(metavar="N", help="The time limit. With more, it also times compiled steps.")] = 2,
    as_json: shared.Json = False,
) -> None:
    """Check this machine and the fast paths on it, and time the paper steps. It needs no Ray and no data."""
    if not 0 < minutes < math.inf:
        raise InputError(f"--minutes cannot be {minutes:g}: it should be a number above 0.")
    deadline = time.monotonic() + 60 * minutes - SECONDS_TO_START_AND_END

    from distcl.checks.doctor.suite import examine, fastest
    from distcl.costs.dry_run import on_noise
    from distcl.experiment.resolved_config import set_options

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
        write(f"fastest  {method}: {' '.join(set_options(settings)) or 'the defaults'}", style="bold")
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
