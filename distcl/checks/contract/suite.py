"""Runs the checks. One that fails does not stop the others."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from distcl.checks.contract.idle_settings import declares_idle_settings_truly
from distcl.checks.contract.one_worker import (
    carries_its_state,
    follows_its_seed,
    keeps_its_budget,
    learns,
    resumes_within_a_task,
)
from distcl.checks.contract.subject import Subject, require
from distcl.checks.contract.two_workers import agrees_on_two_workers
from distcl.methods.base import Method
from distcl.plugins.registry import built_in_bases
from distcl.scheduling.events import Failure

Check = Callable[[Subject], None]


@dataclass(frozen=True)
class Finding:
    check: str
    description: str
    breach: str | None
    """None if the method passed."""


def spells_its_overrides(subject: Subject) -> None:
    """No name in its class is a near miss of one that the loop would call."""
    method = subject.config().method
    inherited = {name for base in built_in_bases(method) for name in dir(base)}
    hooks = [name for name in (*vars(Method), *inspect.get_annotations(Method)) if not name.startswith("_")]
    for name in sorted(set(dir(method)) - inherited):
        near = [] if name.startswith("_") else difflib.get_close_matches(name, hooks, n=1, cutoff=0.9)
        require(not near, f"It defines {name}, which nothing in distcl reads. Did you mean {near and near[0]}?")


ON_ONE_WORKER: tuple[Check, ...] = (
    spells_its_overrides,
    learns,
    follows_its_seed,
    carries_its_state,
    resumes_within_a_task,
    keeps_its_budget,
    declares_idle_settings_truly,
)
CHECKS = (*ON_ONE_WORKER, agrees_on_two_workers)


def run_checks(subject: Subject, checks: Sequence[Check] = CHECKS) -> Iterator[Finding]:
    for check in checks:
        breach = None
        try:
            check(subject)
        except Exception as error:
            breach = Failure.of(error).reason
        yield Finding(check.__name__, check.__doc__ or "", breach)
