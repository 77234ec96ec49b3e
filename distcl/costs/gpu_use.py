"""How much of a GPU one trial uses, and so how many can share it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from distcl.costs.dry_run import dry_run_task
from distcl.costs.gpu_memory import CONTEXT_BYTES
from distcl.costs.timing import step_timer
from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.experiment.experiment import Experiment
from distcl.training.batch_sizes import INFERENCE

STEPS_TIMED = 20
MOST_TRIALS = 8
MEMORY_MARGIN = 1.5


class GpuUse(NamedTuple):
    busy_share: float
    """Of a step's time, in which a kernel runs. 0 if it could not be measured."""
    peak_bytes: int
    free_bytes: int
    """Before the trial began."""

    @property
    def trials(self) -> int:
        """Processes take turns on a GPU, so another one gains only the time in which the others leave it idle."""
        by_time = round(1 / self.busy_share) if self.busy_share else 1
        by_memory = math.floor(self.free_bytes / (MEMORY_MARGIN * self.peak_bytes + CONTEXT_BYTES))
        return max(1, min(by_time, by_memory, MOST_TRIALS))


def measure_gpu_use(experiment: Experiment) -> GpuUse:
    """In the last task, whose network and batch are the largest."""
    device, torch.backends.cudnn.benchmark = local_device(), True
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info(device)[0]
    task = dry_run_task(experiment, len(experiment.stream.tasks), Group(device))
    task.paths_to_time.discard("compile")  # which would delay the first trial by a minute
    rows = np.resize(task.rows, INFERENCE.images(task.settings.images.size, device))
    task.features(rows)
    timer = step_timer(task, task.main_phase())
    # cuDNN has now tried its kernels, with as much memory as it could get. It does not keep that.
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    seconds = timer(STEPS_TIMED)
    with profile(activities=[ProfilerActivity.CUDA]) as kernels:  # apart, since profiling slows the host
        timer(STEPS_TIMED)
    busy = sum(each.self_device_time_total for each in kernels.key_averages()) / 1e6
    task.features(rows)
    return GpuUse(min(1, busy / seconds), torch.cuda.max_memory_reserved(device), free_bytes)
