"""The time and device-hours that a plan would take."""

from statistics import fmean
from typing import NamedTuple

import torch

from distcl.caller_state import caller_state_restored
from distcl.cluster.compute import Compute, this_machine
from distcl.costs.timing import task_seconds
from distcl.distributed.collectives import Group, local_device
from distcl.experiment.experiment import Experiment
from distcl.workflows.session import local_allocation

RAY_START_SECONDS = 15


class Load(NamedTuple):
    """A number of first and later tasks to train, each costing what this experiment's does."""

    experiment: Experiment
    first_tasks: int
    later_tasks: int


class Estimate(NamedTuple):
    seconds: float
    device_hours: float
    """GPU-hours, or without a GPU core-hours."""
    device: str
    """What it was measured on."""
    machine_hours: float
    """On machines like this one."""


def estimate(loads: list[Load], compute: Compute, concurrency: int, single_job: bool) -> Estimate:
    """Several workers are taken to divide a step's time evenly, so for them this is a lower bound."""
    allocation = local_allocation(compute, single_job)
    device = local_device(allocation is None or bool(allocation.gpus))
    threads = allocation.threads if allocation else 1
    work = wall = 0.0
    with caller_state_restored():
        torch.set_num_threads(threads)
        for experiment, first_tasks, later_tasks in (load for load in loads if load.first_tasks + load.later_tasks):
            first, *later = task_seconds(experiment, Group(device))[len(experiment.inherited) :]
            first_work, later_work = first * first_tasks, fmean(later or [0]) * later_tasks
            work += first_work + later_work
            # While a shared first task trains, the trials that wait for it cannot start.
            wall += first_work / max(1, min(concurrency, first_tasks * len(loads))) + later_work / concurrency
    uses_ray = not single_job or compute.workers > 1
    seconds = wall / compute.workers + (RAY_START_SECONDS if uses_ray and work else 0)
    on_gpu = device.type == "cuda"
    device_hours = work * (1 if on_gpu else threads) / 3600
    # A cluster's machines are taken to be full, since its autoscaler removes the idle ones.
    machine_hours = seconds / 3600 if allocation else device_hours / this_machine()[0]["GPU" if on_gpu else "CPU"]
    return Estimate(seconds, device_hours, torch.cuda.get_device_name(device) if on_gpu else "CPU", machine_hours)
