"""Starts SIZE gloo processes: python ranks.py SIZE PART FOLDER. Every rank stores what it found."""

import itertools
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from distcl.data.stream import TaskData
from distcl.distributed import shared_memory
from distcl.distributed.collectives import Group
from distcl.errors import DistclError
from distcl.kernels import cpu_kernels
from distcl.scheduling.events import Failure
from distcl.store.state import State
from distcl.training import fast_paths
from distcl.training.evaluation import evaluate
from distcl.training.feed import feed
from distcl.training.learn import Hooks, begin_task, fit, learn
from helpers import EXAMPLE_METHOD, FIRST_METHODS, experiment, learn_tasks, rates_given_to_sgd_and_adamw

TIMEOUT_SECONDS = 2
PARTS = {
    "core": ["lvt-folded", "derpp"],
    "further": [*(name for name in FIRST_METHODS if name != "derpp"), "agem", "lvt-plus", EXAMPLE_METHOD],
}
"""The methods of each. The core also holds what concerns no method, except the wait for a time-out."""


class SmoothRelu(TorchFunctionMode):
    """An input within rounding of a ReLU's kink has a gradient of 0 on some workers' sums and of 1 on others'."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return F.silu(args[0]) if func in (F.relu, torch.Tensor.relu_) else func(*args, **(kwargs or {}))


def case_of(method, **values):
    """`lvt-folded` has enough tokens for its attention's norm to be folded."""
    return experiment("lvt", model__grid=16, **values) if method == "lvt-folded" else experiment(method, **values)


def five_steps(method, group):
    """Of task 2, from one worker's task 1. A batch of 13 divides evenly among neither 2 nor 3."""
    values = {"model__drop_path": 0} if method == "dkt" else {}
    case = case_of(
        method,
        train__batch_size=13,
        train__epochs=2,
        train__warmup_epochs=1,
        augment__randaugment=9,
        augment__flip=True,
        **values,
    )
    first = learn_tasks(case, 1, group.alone())
    task = begin_task(first, case.config, case.stream, group)
    before = {name: tensor.clone() for name, tensor in task.method.state_dict().items()}
    phase = task.main_phase()
    draws = [next(phase.draws) for _ in range(5)]
    inputs = list(feed(iter(draws), 0, task.generator, case.stream, task.settings, group))
    adjusted = []

    def record_adjustment(task, batch, gradient):
        result = phase.adjust_gradient(task, batch, gradient)
        adjusted.append(not torch.equal(result, gradient))
        return result

    with (
        rates_given_to_sgd_and_adamw() as rates,
        nullcontext() if method in ("lvt", "lvt-folded", "dkt") else SmoothRelu(),
    ):
        adjust = phase.adjust_gradient and record_adjustment
        fit(task, replace(phase, steps=5, draws=iter(draws), adjust_gradient=adjust), Hooks())
    return {
        "before": before,
        "after": task.method.state_dict(),
        "images": [group.gather(step.images, len(step.labels)) for step in inputs],
        "rates": rates,
        "adjusted": adjusted,
    }


def accuracy_on(count, group):
    case = experiment("er")
    method = learn_tasks(case, 1, group.alone()).restore(case.config)
    task = case.stream.tasks[0]
    stream = replace(case.stream, tasks=[TaskData(task.classes, task.train_rows, task.scored_rows[::10][:count])])
    return evaluate(method, stream, 1, group).class_il[0]


def memory_after_two_tasks(method, group):
    case = case_of(method, memory__size=20, augment__flip=True)
    return learn_tasks(case, 2, group).memory.tensors()


def disagreement(group):
    case = experiment()
    task = begin_task(State(), case.config, case.stream, group)
    task.memory.offered = group.rank
    try:
        task.check_memories_agree()
    except DistclError as error:
        return str(error)


def freezing(group):
    """The stem is frozen for good. The head is frozen until the method unfreezes it in step 2."""
    case = experiment("er")
    task = begin_task(State(), case.config, case.stream, group)
    method, steps = task.method, itertools.count(1)
    parts = {"stem": method.backbone.layers[0][0].weight, "head": method.head.weight}
    before = {name: parameter.requires_grad_(False).clone() for name, parameter in parts.items()}

    def loss(task, batch):
        parts["head"].requires_grad_(next(steps) > 1)
        return method.loss(task, batch)

    fit(task, replace(method.main_phase(task), loss=loss), Hooks())
    return {name: parameter.detach() - before[name] for name, parameter in parts.items()}


def sums(group):
    """Of whole numbers, which add exactly: none, a scalar, and more than shared memory holds at once."""
    values = [torch.zeros(0), torch.tensor(3), torch.arange(700_001.0).double(), torch.ones(2, 3).bfloat16()]
    return [group.sum(each * (1 + group.rank)) for each in values], values


def wrong_kernel_on_one_rank(group):
    right, notes = cpu_kernels.tiled_attention, []
    wrong = right if group.rank < group.size - 1 else lambda *args: right(*args).roll(1, 2)
    with mock.patch.object(cpu_kernels, "tiled_attention", wrong), mock.patch.object(fast_paths, "_faults", {}):
        case = case_of("lvt-folded", scenario__images_per_class=5)
        learn(State(), case.config, case.stream, group, Hooks(note=notes.append))
    return notes


def observe_core(group):
    with mock.patch.object(shared_memory, "Client", side_effect=FileNotFoundError):  # as on another machine
        apart = Group(group.device, distributed=True)
    return {
        "accuracy": [accuracy_on(count, group) for count in (7, 1)],
        "sums": sums(group),
        "notes": wrong_kernel_on_one_rank(group),
        "freezing": freezing(group),
        "disagreement": disagreement(group),
        "shares_memory": group.shared_memory is not None,
        "apart": (apart.shared_memory is None, five_steps("lvt-folded", apart)["after"]),
        "without_the_last": group.shared_memory and without_the_last(group),
    }


def without_the_last(group):
    """The group cannot be used afterwards."""
    if group.rank == group.size - 1:
        group.shared_memory.connections[0].close()  # as the end of its process would
    try:
        group.sum(torch.ones(1))
    except Exception as error:
        return Failure.of(error).kind
    finally:
        for connection in group.shared_memory.connections:
            connection.close()


def patience(group):
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=TIMEOUT_SECONDS))
    return group.from_rank_zero(lambda: time.sleep(TIMEOUT_SECONDS + 1) or "chosen")


def run_rank(rank, size, part, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    group = Group(torch.device("cpu"), distributed=True)
    found = {
        "steps": {method: five_steps(method, group) for method in PARTS[part]},
        "memories": {method: memory_after_two_tasks(method, group) for method in PARTS[part]},
    }
    found |= observe_core(group) if part == "core" else {"patience": patience(group)}
    torch.save(found, folder / f"{rank}.pt")


if __name__ == "__main__":
    import sklearn.datasets  # noqa: F401
    import torch._dynamo  # forked ranks share these slow imports

    torch.set_num_threads(1)
    size, method = int(sys.argv[1]), "fork" if sys.platform == "linux" else "spawn"
    torch.multiprocessing.start_processes(run_rank, (size, sys.argv[2], Path(sys.argv[3])), size, start_method=method)
