"""The doctor's checks, most valuable first: the libraries, the driver and the devices, then steps and their speed."""

import importlib
import platform
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter

import torch
from joblib import cpu_count

from distcl.checks.doctor import steps
from distcl.checks.doctor.collective import collective
from distcl.checks.runner import Check, CheckRunner, Finding
from distcl.config.keys import UNTIL_TIMED, Values
from distcl.distributed.devices import gpu_fault
from distcl.errors import DistclError
from distcl.kernels.cpu_kernels import has_bf16
from distcl.plugins.registry import BUILT_IN, short_name
from distcl.scheduling.node_check import LIBRARIES

STEPPING_METHODS = [name for name in BUILT_IN if name != "ridge"]
TIMED_METHODS = ("lvt", "dkt", "er")
GRAPHS: Values = {"train.cuda_graphs": True}
COMPILE: Values = {"train.compile": True}


def libraries() -> Values:
    """Their versions. The import itself fails for a torchvision that was built for another torch."""
    versions = {name: str(importlib.import_module(name).__version__) for name in LIBRARIES}
    return {"python": platform.python_version(), **versions}


def driver() -> Values:
    if shutil.which("nvidia-smi") is None:
        return {"driver": None}
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    if answer.returncode:
        raise DistclError(f"nvidia-smi fails: {said}")
    if fault := gpu_fault():
        raise DistclError(f"torch cannot use the GPUs of driver {said}: {fault}.")
    return {"driver": said}


def devices() -> Values:
    gpus = range(torch.cuda.device_count())
    matrix = torch.arange(256 * 256).view(256, 256) % 7  # small whole numbers, whose product no precision rounds
    for device in ("cpu", *(f"cuda:{index}" for index in gpus)):
        if device != "cpu" and (fault := gpu_fault(device)):
            raise DistclError(f"torch cannot use {device}: {fault}.")
        placed = matrix.to(device, torch.float32)
        if not torch.equal((placed @ placed).long().cpu(), matrix @ matrix):
            raise DistclError(f"{device} gives a wrong matrix product.")
    properties = map(torch.cuda.get_device_properties, gpus)
    return {
        "cpu": torch.cpu.get_capabilities()["cpu_name"],
        "cores": cpu_count(),
        "cpu_bf16": has_bf16(),
        "gpus": [f"{each.name} ({each.total_memory / 2**30:.0f} GiB)" for each in properties],
    }


MACHINE_CHECKS = [Check(each.__name__, each) for each in (libraries, driver, devices)]


def method_checks(methods: Sequence[str], device: str) -> list[Check]:
    values = GRAPHS if device == "cuda" else {}
    return [Check(f"{short_name(each)}, fast paths", partial(steps.check_method, each, values)) for each in methods]


def variants(device: str) -> dict[str, Values]:
    """The ways to take a step that are worth timing on this kind of device, by name."""
    if device == "cuda":
        eager: Values = {f"train.{name}": False for name in UNTIL_TIMED}
        kernels = eager | {"train.cuda_kernels": True}
        return {"eager": eager, "kernels": kernels, "graphs": kernels | GRAPHS, "compiled": kernels | GRAPHS | COMPILE}
    fp32: Values = {"train.precision": "fp32"}
    bf16: dict[str, Values] = {"bf16": {"train.precision": "bf16"}} if has_bf16() else {}
    return {"eager": fp32 | {"train.cpu_kernels": False}, "kernels": fp32, **bf16, "compiled": COMPILE}


def timings(methods: Sequence[str], device: str) -> list[Check]:
    def timing(method: str, name: str, values: Values) -> Check:
        facts: Values = {"method": short_name(method), "variant": name, "settings": values}
        seconds = 120 if values.get("train.compile") else 5
        return Check(f"{short_name(method)}, {name}", partial(steps.time_method, method, values), seconds, facts)

    checks = [timing(method, *variant) for method in methods for variant in variants(device).items()]
    for method in methods if device == "cuda" else []:
        checks.append(Check(f"{short_name(method)}, trials on one GPU", partial(steps.gpu_sharing, method), 6))
    small = Check("compiler, on a small network", partial(steps.check_method, "lvt", COMPILE, "smoke"), 30)
    return sorted([*checks, small], key=lambda check: check.seconds or 0)


def examine(methods: Sequence[str] | None, seconds: float) -> Iterator[Finding]:
    with CheckRunner(seconds) as runner:
        yield from map(runner.run, MACHINE_CHECKS)
        device = device_type(runner)
        if device == "cuda" and torch.cuda.device_count() > 1:
            yield runner.run(Check("collective", collective))
        yield from map(runner.run, method_checks(methods or STEPPING_METHODS, device))
        yield from map(runner.run, timings(methods or TIMED_METHODS, device))


def fastest(findings: Iterable[Finding]) -> dict[str, Values]:
    """For each method, the facts of its fastest timing."""
    timed = [each.facts for each in findings if "images_a_second" in each.facts]
    return {str(facts["method"]): facts for facts in sorted(timed, key=itemgetter("images_a_second"))}


def device_type(runner: CheckRunner) -> str:
    """Asked of the other process, so that this one takes none of a GPU's memory."""
    return str(runner.run(Check("device", _device)).facts.get("device", "cpu"))


def _device() -> Values:
    return {"device": steps.device_type()}
