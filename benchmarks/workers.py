"""How much faster two DDP workers train than one, each on a core of its own. speed.py runs this."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median

import torch
import torch.distributed as dist

from distcl.costs.dry_run import dry_run_task
from distcl.costs.timing import step_timer
from distcl.distributed.collectives import Group
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.resolved_config import ResolvedConfig, as_layer
from distcl.kernels.allocator import keep_freed_memory
from distcl.kernels.replacements import NoDropout

WORKERS = 2


class Steps:
    """Steps of task 2, on a network of their own."""

    def __init__(self, experiment: Experiment, group: Group) -> None:
        self.task = task = dry_run_task(experiment, 2, group)
        for parameter in task.method.parameters():  # LVT's gains start at 0, which would hide its blocks' gradients
            parameter.data += 0.1 * (not parameter.any())
        self.step = partial(step_timer(task, task.main_phase(), is_warm=True), 1)
        """Takes one, and returns its seconds."""

    def step_without_dropout(self) -> None:
        """Each worker drops other values, so with dropout their number changes a step as a seed would."""
        backbone, mode = self.task.method.backbone, NoDropout()
        with (
            backbone.register_forward_pre_hook(lambda *_: mode.__enter__() and None),
            backbone.register_forward_hook(lambda *_: mode.__exit__(None, None, None)),
        ):
            self.step()

    def weights(self) -> torch.Tensor:
        return torch.cat([each.detach().flatten() for each in self.task.method.parameters()])


def compare(experiment: Experiment, group: Group, seconds: float, rounds: int) -> str:
    """One worker, the pair, and two unconnected runs of half the batch, which no pair could beat.

    They take turns step by step, since a shared machine's speed drifts.
    """
    half = as_layer({"train.batch_size": experiment.config.settings.train.batch_size // WORKERS}, "the benchmark")
    apart = Steps(replace(experiment, config=experiment.config.changed(half)), group.alone())
    together, alone = Steps(experiment, group), None if group.rank else Steps(experiment, group.alone())
    before = together.weights()
    for each in filter(None, (together, apart, alone)):
        each.step_without_dropout()  # which also warms the kernels
    error = group.from_rank_zero(
        lambda: (together.weights() - alone.weights()).norm() / (alone.weights() - before).norm()
    )

    def one_round() -> list[float]:
        turns = []
        while not turns or sum(one for one, _, _ in turns) < seconds:
            one = group.from_rank_zero(lambda: alone.step())
            turns.append([one, *(max(group.collect(each.step())) for each in (together, apart))])
        return [fmean(times) for times in zip(*turns, strict=True)]

    ones, twos, halves = zip(*(one_round() for _ in range(rounds)), strict=True)
    return f"{median(ones):.3g} | {median(twos):.3g} | {speed_up(ones, twos)} | {speed_up(ones, halves)} | {error:.1e}"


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
    print("| Method | Batch | One worker, s a step | Two | Ratio | Unconnected | Difference |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (folder, configs, seconds, rounds), WORKERS)
