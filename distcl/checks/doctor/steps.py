"""Takes `paper` steps on random images: to check the fast paths as a real run does, and to time them."""

import itertools
from dataclasses import replace

import torch

from distcl.config.keys import Values
from distcl.config.settings import Preset
from distcl.costs.dry_run import dry_run_task, on_noise
from distcl.costs.gpu_use import measure_gpu_use
from distcl.costs.timing import step_seconds
from distcl.distributed.collectives import Group
from distcl.distributed.devices import gpu_fault, local_device
from distcl.errors import FastPathError, InputError
from distcl.kernels.graphed_step import WARM_UP_STEPS
from distcl.training.forward import uses_bf16
from distcl.training.learn import Hooks, fit
from distcl.training.task_context import TaskContext

CPU_CHECK: Values = {"train.batch_size": 8, "memory.size": 100}
CPU_TIMING: Values = {"train.batch_size": 32}
"""A CPU takes up to a minute for one step of a `paper` batch."""
SECONDS_TIMED = 1


def device_type() -> str:
    return "cpu" if gpu_fault() else "cuda"


def check_method(method: str, values: Values, preset: Preset = "paper") -> Values:
    task = _checked_task(method, (CPU_CHECK if device_type() == "cpu" else {}) | values, preset)
    return {"precision": _precision(task)}


def time_method(method: str, values: Values) -> Values:
    task = _checked_task(method, (CPU_TIMING if device_type() == "cpu" else {}) | values, "paper")
    phase = task.main_phase()
    images = len(next(phase.draws).rows)
    seconds = step_seconds(task, phase, SECONDS_TIMED, is_warm=device_type() == "cpu")
    return {"precision": _precision(task), "images_a_step": images, "images_a_second": images / seconds}


def gpu_sharing(method: str) -> Values:
    use = measure_gpu_use(on_noise(method, {}))
    return {"busy_share": round(use.busy_share, 2), "peak_gib": round(use.peak_bytes / 2**30, 1), "trials": use.trials}


def _checked_task(method: str, values: Values, preset: Preset) -> TaskContext:
    """Task 2, after enough steps for the loop to have compared every fast path with eager torch."""
    torch.backends.cudnn.benchmark = True
    steps, faults = WARM_UP_STEPS + 3 if values.get("train.cuda_graphs") else 1, list[str]()
    experiment = on_noise(method, values, preset)
    if experiment.config.method.closed_form:
        raise InputError(f"{method} takes no steps to check or time. Each of its runs checks its own fast paths.")
    task = dry_run_task(experiment, 2, Group(local_device(device_type() == "cuda")))
    phase = task.main_phase()
    fit(task, replace(phase, steps=steps, draws=itertools.islice(phase.draws, steps)), Hooks(note=faults.append))
    if faults:
        raise FastPathError(" ".join(faults))
    return task


def _precision(task: TaskContext) -> str:
    return "bf16" if uses_bf16(task.settings, task.group.device) else "fp32"
