"""The doctor's checks, most valuable first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter

from distcl.checks.doctor import machine, steps
from distcl.checks.doctor.runner import Check, CheckRunner, Finding
from distcl.config.keys import Values
from distcl.kernels.cpu_kernels import has_bf16
from distcl.plugins.registry import BUILT_IN, short_name

STEPPING_METHODS = [name for name in BUILT_IN if name != "ridge"]
TIMED_METHODS = ("lvt", "dkt", "er")
GRAPHS: Values = {"train.cuda_graphs": True}
COMPILE: Values = {"train.compile": True}


MACHINE_CHECKS = [Check(each.__name__, each) for each in (machine.libraries, machine.driver, machine.devices)]


def method_checks(methods: Sequence[str], device: str) -> list[Check]:
    values = GRAPHS if device == "cuda" else {}
    return [Check(f"{short_name(each)}, fast paths", partial(steps.check_method, each, values)) for each in methods]


def variants(device: str) -> dict[str, Values]:
    """The ways to take a step that are worth timing on this kind of device, by name."""
    if device == "cuda":
        return {"eager": {"train.cuda_kernels": False}, "kernels": {}, "graphs": GRAPHS, "compiled": GRAPHS | COMPILE}
    fp32: Values = {"train.precision": "fp32"}
    bf16: dict[str, Values] = {"bf16": {"train.precision": "bf16"}} if has_bf16() else {}
    return {"eager": fp32 | {"train.cpu_kernels": False}, "kernels": fp32, **bf16, "compiled": COMPILE}


def timings(methods: Sequence[str], device: str) -> list[Check]:
    def timing(method: str, name: str, values: Values) -> Check:
        facts: Values = {"method": short_name(method), "settings": values}
        seconds = 120 if "train.compile" in values else 5
        return Check(f"{short_name(method)}, {name}", partial(steps.time_method, method, values), seconds, facts)

    checks = [timing(method, *variant) for method in methods for variant in variants(device).items()]
    for method in methods if device == "cuda" else []:
        checks.append(Check(f"{short_name(method)}, trials on one GPU", partial(steps.gpu_sharing, method), 6))
    small = Check("compiler, on a small network", partial(steps.check_method, "lvt", COMPILE, "smoke"), 30)
    return sorted([*checks, small], key=lambda check: check.seconds or 0)


def examine(methods: Sequence[str] | None, seconds: float) -> Iterator[Finding]:
    with CheckRunner(seconds) as runner:
        yield from runner.run_all(MACHINE_CHECKS)
        device = device_type(runner)
        yield from runner.run_all(method_checks(methods or STEPPING_METHODS, device))
        yield from runner.run_all(timings(methods or TIMED_METHODS, device))


def fastest(findings: Iterable[Finding]) -> dict[str, Values]:
    """For each method, the facts of its fastest timing."""
    timed = [each.facts for each in findings if "images_a_second" in each.facts]
    return {str(facts["method"]): facts for facts in sorted(timed, key=itemgetter("images_a_second"))}


def device_type(runner: CheckRunner) -> str:
    """Asked of the other process, so that this one takes none of a GPU's memory."""
    return str(runner.run(Check("device", _device)).facts.get("device", "cpu"))


def _device() -> Values:
    return {"device": steps.device_type()}
