"""Training speed beside Avalanche, a plain PyTorch loop and the arithmetic floor, and a search's overhead.

python benchmarks/speed.py --data CIFAR100 --avalanche ENV/bin/python

The lowest ratios are where both sides spend the step in the same library kernels.
"""

import argparse
import itertools
import math
import subprocess
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from commands import speed_up
from distcl.config.yaml_file import Entry, parse_assignments
from distcl.costs.dry_run import dry_run_task
from distcl.costs.timing import step_seconds
from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.resolved_config import ResolvedConfig, as_layer, resolve
from distcl.kernels.allocator import keep_freed_memory
from distcl.training.feed import feed
from distcl.training.forward import uses_bf16
from distcl.training.step import Stepper
from plain_loop import plain_loop_seconds
from search_overhead import search_overhead

HERE = Path(__file__).parent
GROUP = Group(local_device())
CPU_DKT_BATCH = 64  # its own 512 takes half a minute a step on two cores


def matrix_rate(dtype: torch.dtype) -> float:
    """The better of one product as such and as a 1×1 convolution, which different libraries compute."""
    size = 8192 if GROUP.device.type == "cuda" else 2048
    matrix, best = torch.randn(size, size, dtype=dtype, device=GROUP.device), 0.0
    column, kernel = matrix.view(1, size, 1, size).permute(0, 3, 1, 2), matrix[:, :, None, None]
    for product in [lambda: matrix @ matrix, lambda: torch.conv2d(column, kernel)[0, :, :, 0]] * 6:
        started = time.perf_counter()
        product()[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best


def convolution_backward_flops(gradient: torch.Size, images: torch.Size, weight: torch.Size, *rest, **options) -> int:
    """torch's own count takes a depthwise convolution for a dense one."""
    return 2 * math.prod(gradient) * math.prod(weight[1:]) * sum(rest[-1][:2])


def counted_step(experiment: Experiment) -> tuple[int, int]:
    """The images in a step of task 2, and its FLOPs by direct convolution."""
    plain = experiment.config.changed(
        as_layer({"train.cpu_kernels": 0, "train.compile": 0, "train.cuda_graphs": 0}, "count")
    )
    task = dry_run_task(Experiment(plain, experiment.stream), 2, GROUP)
    phase = task.method.main_phase(task)
    inputs = next(feed(phase.draws, 0, task.generator, task.stream, task.settings, GROUP))
    counts = {torch.ops.aten.convolution_backward: convolution_backward_flops}
    with FlopCounterMode(display=False, custom_mapping=counts) as counter, sdpa_kernel(SDPBackend.MATH):
        Stepper(phase, task)(inputs, 0)
    return len(inputs.labels), counter.get_total_flops()


def feed_seconds(experiment: Experiment, steps: int = 64) -> float:
    task = dry_run_task(experiment, 2, GROUP)
    batches = feed(
        itertools.cycle(task.method.main_phase(task).draws), 0, task.generator, task.stream, task.settings, GROUP
    )
    started = time.perf_counter()
    for inputs in itertools.islice(batches, steps):
        last = inputs.images
    last.sum().item()
    return (time.perf_counter() - started) / steps


def rival_seconds(
    experiment: Experiment, images: int, seconds: float, avalanche: str | None, bf16: bool
) -> float | None:
    """In a process of its own, which shares none of distcl's tuning."""
    settings = experiment.config.settings
    if settings.method.name in ("lvt", "dkt"):
        return plain_loop_seconds(experiment.config, seconds, bf16)
    if avalanche is None:
        return None
    rows = np.concatenate([experiment.stream.tasks[0].train_rows[::20], experiment.stream.tasks[1].train_rows])
    pixels = experiment.stream.train.images.read(rows, torch.device("cpu")).numpy()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file, pixels=pixels, labels=experiment.stream.train_labels[rows])
        file.flush()
        new = settings.train.batch_size
        options = [
            settings.method.name,
            file.name,
            settings.model.width,
            new,
            images - new,
            seconds,
            "bf16" if bf16 else "fp32",
        ]
        output = subprocess.check_output([avalanche, "-W", "ignore", HERE / "avalanche_run.py", *map(str, options)])
    return float(output.split()[-1])


def one_round(experiment: Experiment, images: int, arguments: argparse.Namespace) -> list[float | None]:
    """Ours, the rival's default and, if ours is in bf16, the rival in bf16. In turns, since speed drifts."""
    task = dry_run_task(experiment, 2, GROUP)
    ours = step_seconds(task, task.method.main_phase(task), arguments.seconds, least_steps=4)
    rival = partial(rival_seconds, experiment, images, arguments.seconds, arguments.avalanche)
    return [ours, rival(False), rival(True) if uses_bf16(experiment.config.settings, GROUP.device) else None]


def against(ours: Sequence[float], rival: Sequence[float | None], images: int) -> str:
    if None in rival:
        return "not run | "
    return f"{images / median(rival):.1f} | {speed_up(rival, ours)}"


def config_for(method: str, arguments: argparse.Namespace) -> ResolvedConfig:
    layer = as_layer({"dataset": "cifar100", "data": arguments.data, "method.name": method}, "benchmark")
    if method == "dkt" and GROUP.device.type == "cpu":
        layer["train.batch_size"] = Entry(CPU_DKT_BATCH, "benchmark")
    if method == "derpp":
        layer["method.separate_passes"] = Entry(False, "benchmark")  # as Avalanche has it
    return resolve({}, layer | parse_assignments(arguments.set), "paper")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a local copy of CIFAR-100")
    parser.add_argument("--avalanche", help="the Python of an environment with avalanche-lib")
    parser.add_argument("--methods", default="er,derpp,lvt,dkt")
    parser.add_argument("--seconds", type=float, default=10, help="how long to time each side")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-search", action="store_true", help="leave out the search's overhead")
    arguments, experiments = parser.parse_args(), Experiments()
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    print(f"torch {torch.__version__}, {GROUP.device}, {torch.get_num_threads()} threads")
    print("| Method | Images | distcl, images/s | Rival | Ratio | Rival in bf16 | Ratio | Floor | Augmentation |")
    for method in filter(None, arguments.methods.split(",")):
        experiment = experiments.for_test(config_for(method, arguments))
        images, flops = counted_step(experiment)
        rate = matrix_rate(torch.bfloat16 if uses_bf16(experiment.config.settings, GROUP.device) else torch.float32)
        rounds = [one_round(experiment, images, arguments) for _ in range(arguments.rounds)]
        times, *rivals = zip(*rounds, strict=True)
        ours, rival = median(times), " | ".join(against(times, each, images) for each in rivals)
        floor = f"{images * rate / flops:.1f} at {rate / 1e9:.0f} GFLOP/s"
        augmentation = feed_seconds(experiment) / ours
        print(
            f"| {method} | {images} | {images / ours:.1f} | {rival} | {floor} | {augmentation:.1%} |",
            flush=True,
        )
    if not arguments.no_search:
        search_overhead(arguments.data)


if __name__ == "__main__":
    main()
