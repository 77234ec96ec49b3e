"""A fast path that fails, or that disagrees with eager torch, gives way to it with a note."""

from functools import partial

import pytest
import torch

from distcl.costs.dry_run import dry_run_task
from distcl.kernels import cpu_kernels, tiled_attention
from distcl.kernels.graphed_step import checked_replay
from distcl.models.lvt import LvtBackbone
from distcl.store.state import State
from distcl.training import fast_paths
from distcl.training.feed import feed
from distcl.training.learn import Hooks, learn
from distcl.training.step import Stepper
from helpers import CPU, experiment, learn_tasks, same_state

TILED = {"model__grid": 16, "model__dropout": 0}
Attention = tiled_attention._BiasedAttention


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    monkeypatch.setattr(fast_paths, "_faults", {})


def two_tasks(case):
    state, notes = State(), []
    for _ in range(2):
        state = learn(state, case.config, case.stream, CPU, Hooks(note=notes.append))
    return state, set(notes)


def wrong_values(*args, right=cpu_kernels.tiled_attention):
    return right(*args).roll(1, 2)


def wrong_in_eval_mode(*args, right=cpu_kernels.tiled_attention):
    return right(*args) * (1 if args[3].training else 2)


def wrong_gradient(ctx, gradient, right=Attention.backward):
    of_query, *rest = right(ctx, gradient)
    return -of_query, *rest


def crash(*args):
    raise RuntimeError("no kernel image is available\nand much more")


@pytest.mark.parametrize(
    ("owner", "name", "kernel", "fault"),
    [
        (cpu_kernels, "tiled_attention", wrong_values, "its features differ from eager torch's by"),
        (cpu_kernels, "tiled_attention", wrong_in_eval_mode, "its features differ"),
        (cpu_kernels, "tiled_attention", lambda *args: args[2] * torch.nan, "its features differ"),
        (Attention, "backward", staticmethod(wrong_gradient), "its gradients differ"),
        (cpu_kernels, "tiled_attention", crash, "it failed with RuntimeError: no kernel image is available."),
    ],
)
def test_a_run_with_a_wrong_kernel_ends_as_one_in_eager_torch(owner, name, kernel, fault, monkeypatch):
    monkeypatch.setattr(owner, name, kernel)
    state, (note,) = two_tasks(experiment(**TILED))
    assert note.startswith("train.cpu_kernels falls back") and fault in note
    assert same_state(state, learn_tasks(experiment(train__cpu_kernels=False, **TILED), 2))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_right_kernels_stay_on_and_checking_them_changes_no_bit(precision):
    small = TILED | {"train__precision": precision, "scenario__images_per_class": 5, "train__batch_size": 4}
    case = experiment(**small)  # since bf16 is slow on a CPU without it
    (checked, notes), (unchecked, _) = two_tasks(case), two_tasks(case)
    assert (notes, same_state(checked, unchecked)) == (set(), True)
    assert not same_state(checked, learn_tasks(experiment(train__cpu_kernels=False, **small), 2))


def test_without_a_compiler_a_run_goes_on_in_eager_torch(monkeypatch):
    monkeypatch.setattr("distcl.kernels.compiled._compiled_call", lambda: crash)
    state, (note,) = two_tasks(experiment(train__compile=True))
    assert note.startswith("train.compile falls back")
    assert same_state(state, learn_tasks(experiment(), 2))


@pytest.mark.parametrize("method", ["dkt", "derpp", "lvt-plus"])
@pytest.mark.parametrize("stale", [False, True])
def test_a_replay_that_keeps_old_inputs_is_undone_and_a_right_one_counts_once(method, stale):
    """Only a GPU records graphs, so the step itself stands in for its replay."""

    def two_steps(graph):
        task = dry_run_task(experiment(method), 2, CPU)
        phase, notes = task.main_phase(), []
        stepper = Stepper(task.method, phase, task, CPU, notes.append)
        batches = feed(phase.draws, 0, task.generator, task.stream, task.settings, CPU)
        first, second = next(batches), next(batches)
        stepper(first, 0.01)
        stepper.graph = graph and partial(graph, stepper, first)
        return [stepper(second, 0.01), *stepper._changed_by_steps(), *task.loss_terms.values()], notes

    def graph(stepper, recorded, step, inputs):
        replay = (lambda inputs: step(recorded)) if stale else step
        return checked_replay(replay, step, inputs, stepper._changed_by_steps(), stepper.parameters)

    (found, notes), (expected, _) = two_steps(graph), two_steps(None)
    assert all(torch.equal(*pair) for pair in zip(found, expected, strict=True))
    assert ["train.cuda_graphs falls back" in note for note in notes] == [True] * stale


def test_a_path_that_cannot_be_compared_is_not_trusted(monkeypatch):
    monkeypatch.setattr(LvtBackbone, "__deepcopy__", crash, raising=False)
    _, (note,) = two_tasks(experiment(**TILED))
    assert "since the pass to compare it with failed with RuntimeError" in note
