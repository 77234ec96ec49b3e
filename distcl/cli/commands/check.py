from typing import Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.views.output import say, show, show_json
from distcl.errors import DistclError


def check(
    method: Annotated[str, Argument(metavar="METHOD", help="FILE.py, FILE.py:Class, module:Class or a built-in name.")],
    config: shared.Config = None,
    assignments: shared.Assignments = None,
    one_worker: Annotated[bool, Option("--one-worker", help="Leave out the check on two workers.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Check a method against distcl's contract, with short runs on the digits. It needs no Ray and no GPU."""
    import torch

    from distcl.checks.contract.subject import Subject
    from distcl.checks.contract.suite import CHECKS, ON_ONE_WORKER, run_checks
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.request import Request

    torch.set_num_threads(1)  # so that runs can be compared bit for bit
    subject = Subject(Request(method=method, config=config, assignments=parse_assignments(assignments or [])).given())
    subject.experiment()  # a wrong name or setting is one error, and not a breach of every check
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
