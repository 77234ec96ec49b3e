"""How much faster two DDP workers train than one, each on a core of its own. speed.py runs this."""

import itertools
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist

from distcl.distributed.collectives import Group
from distcl.kernels.allocator import keep_freed_memory
from distcl.kernels.replacements import NoDropout
from distcl.methods.resolved_config import ResolvedConfig
from distcl.training.dry_run import dry_run_task
from distcl.training.experiment import Experiment, Experiments
from distcl.training.feed import feed
from distcl.training.step import Stepper

WORKERS = 2


class Steps:
    """Steps of task 2, on a network of their own."""

    def __init__(self, experiment: Experiment, group: Group) -> None:
        self.task = task = dry_run_task(experiment, 2, group)
        for parameter in task.method.parameters():  # LVT's gains start at 0, which would hide its blocks' gradients
            parameter.data += 0.1 * (not parameter.any())
        self.phase = task.main_phase()
        self.stepper = Stepper(task.method, self.phase, task, group)
        self.batches = feed(itertools.cycle(self.phase.draws), 0, task.generator, task.stream, task.settings, group)

    def seconds(self, at_least: float) -> float:
        """Of one step."""
        started = time.perf_counter()
        for steps, inputs in enumerate(self.batches, 1):  # noqa: B007
            self.stepper(inputs, self.phase.lr(0))
            if self.task.group.sum(torch.tensor(float(time.perf_counter() - started >= at_least))):
                break
        return (time.perf_counter() - started) / steps

    def step_without_dropout(self) -> None:
        """Each worker drops other values, so with dropout their number changes a step as a seed would."""
        backbone, mode = self.task.method.backbone, NoDropout()
        with (
            backbone.register_forward_pre_hook(lambda *_: mode.__enter__() and None),
            backbone.register_forward_hook(lambda *_: mode.__exit__(None, None, None)),
        ):
            self.seconds(0)

    def weights(self) -> torch.Tensor:
        return torch.cat([each.detach().flatten() for each in self.task.method.parameters()])


def compare(experiment: Experiment, group: Group, seconds: float, rounds: int) -> str:
    """The pair, one worker alone, and two separate runs take turns, since a shared machine's speed drifts."""
    together, alone = Steps(experiment, group), Steps(experiment, group.alone())
    before = together.weights()
    for each in (together, alone):
        each.step_without_dropout()  # which also warms the kernels
    error = (together.weights() - alone.weights()).norm() / (alone.weights() - before).norm()
    ones, twos, separate = [], [], []
    for _ in range(rounds):
        ones.append(group.from_rank_zero(lambda: alone.seconds(seconds)))
        twos.append(together.seconds(seconds))
        separate.append(max(group.collect(alone.seconds(seconds))) / WORKERS)
    ratios = " | ".join(speed_up(ones, each) for each in (twos, separate))
    return f"{median(ones):.3g} | {median(twos):.3g} | {ratios} | {error:.1e}"


def speed_up(slow: Sequence[float], fast: Sequence[float]) -> str:
    """The median and the range of the rounds' ratios."""
    ratios = sorted(one / other for one, other in zip(slow, fast, strict=True))
    return f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def work(rank: int, folder: str, configs: list[ResolvedConfig], seconds: float, rounds: int) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    keep_freed_memory()
    dist.init_process_group("gloo", Path(folder, "store").as_uri(), world_size=WORKERS, rank=rank)
    group, experiments = Group(torch.device("cpu"), distributed=True), Experiments()
    for config in configs:
        row = compare(experiments.for_test(config), group, seconds, rounds)
        if rank == 0:
            print(f"| {config.settings.method.name} | {config.settings.train.batch_size} | {row} |", flush=True)
    dist.destroy_process_group()


def worker_speed(configs: list[ResolvedConfig], seconds: float, rounds: int) -> None:
    print("| Method | Batch | One worker, s a step | Two | Ratio | Of separate runs | Difference |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (folder, configs, seconds, rounds), WORKERS)
