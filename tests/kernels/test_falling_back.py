"""A fast path that fails, or that disagrees with eager torch, gives way to it with a note."""

from contextlib import nullcontext
from functools import cache, partial
from types import SimpleNamespace

import pytest
import torch

from distcl.costs.dry_run import dry_run_task
from distcl.errors import FastPathError
from distcl.kernels import cpu_kernels, tiled_attention
from distcl.kernels.graphed_step import checked_replay
from distcl.store.state import State
from distcl.training import fast_paths
from distcl.training.feed import feed
from distcl.training.forward import global_features
from distcl.training.learn import Hooks, learn
from distcl.training.step import Stepper
from helpers import CPU, experiment, learn_tasks, same_state, update_error

TILED = {"model__grid": 16, "model__dropout": 0, "scenario__images_per_class": 5, "train__batch_size": 4}
Attention = tiled_attention._BiasedAttention


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    monkeypatch.setattr(fast_paths, "_faults", {})


def two_tasks(case):
    state, notes = State(), []
    for _ in range(2):
        state = learn(state, case.config, case.stream, CPU, Hooks(note=notes.append))
    return state, set(notes)


@cache
def in_eager_torch():
    return learn_tasks(experiment(train__cpu_kernels=False, **TILED), 2)


def wrong_values(*args, right=cpu_kernels.tiled_attention):
    return right(*args).roll(1, 2)


def wrong_in_eval_mode(*args, right=cpu_kernels.tiled_attention):
    return right(*args) * (1 if args[3].training else 2)


def wrong_gradient(ctx, gradient, right=Attention.backward):
    of_query, *rest = right(ctx, gradient)
    return -of_query, *rest


def wrong_statistics(*args, right=cpu_kernels.tiled_attention):
    result, norm = right(*args), args[3]
    if norm.training:
        norm.running_var.data *= 2
    return result


def crash(*args):
    raise RuntimeError("no kernel image is available\nand much more")


@pytest.mark.parametrize(
    ("owner", "name", "kernel", "fault"),
    [
        (cpu_kernels, "tiled_attention", wrong_values, "its features differ from eager torch's by"),
        (cpu_kernels, "tiled_attention", wrong_in_eval_mode, "its features differ"),
        (cpu_kernels, "tiled_attention", lambda *args: args[2] * torch.nan, "its features differ"),
        (cpu_kernels, "tiled_attention", wrong_statistics, "its running statistics differ"),
        (Attention, "backward", staticmethod(wrong_gradient), "its gradients differ"),
        (cpu_kernels, "tiled_attention", crash, "it failed with RuntimeError: no kernel image is available."),
    ],
)
def test_a_run_with_a_wrong_kernel_ends_as_one_in_eager_torch(owner, name, kernel, fault, monkeypatch):
    monkeypatch.setattr(owner, name, kernel)
    state, (note,) = two_tasks(experiment(**TILED))
    assert note.startswith("train.cpu_kernels falls back") and fault in note
    assert same_state(state, in_eager_torch())


@pytest.mark.parametrize(
    ("features", "gradients", "fault"),
    [
        (1.0005, 1, None),
        (1.002, 1, "its features differ from eager torch's by 0.2%"),
        (1.25, 1, "its features differ from eager torch's by 24.8%"),  # 25% of 101% of the features' size
        (1, 1.01, None),
        (1, 1.04, "its gradients differ from eager torch's by 3.9%"),
    ],
)
def test_a_small_error_passes_and_a_larger_one_is_stated(features, gradients, fault, monkeypatch):
    def scaled(network, images, count, group, settings, compiled):
        result = global_features(network, images, count, group, settings, compiled)
        if not settings.train.cpu_kernels:
            return result
        return gradients * result + (features - gradients) * result.detach()

    monkeypatch.setattr(fast_paths, "global_features", scaled)
    task, notes = dry_run_task(experiment("er"), 1, CPU), []
    fast_paths.check_fast_paths(task, notes.append)
    assert notes == ([f"train.cpu_kernels falls back to eager torch, since {fault}."] if fault else [])
    assert task.settings.train.cpu_kernels == (fault is None)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("bf16", 0.1)])
def test_right_kernels_stay_on_and_checking_them_changes_no_bit(precision, tolerance, monkeypatch):
    case = experiment(train__precision=precision, **TILED)
    checked, notes = two_tasks(case)
    monkeypatch.setattr(fast_paths, "_checks", lambda task: [])
    assert (notes, same_state(checked, two_tasks(case)[0])) == (set(), True)
    eager = experiment(train__precision=precision, train__cpu_kernels=False, **TILED)
    assert 0 < update_error(case, eager) < tolerance


def test_a_network_is_checked_once_in_each_mode_and_another_network_anew(monkeypatch):
    checked = []
    monkeypatch.setattr(fast_paths, "_fault", lambda task, check: checked.append(check.training))
    for values in ({}, {"train__lr": 0.05, "seed": 1}):
        two_tasks(experiment("finetune", **values))
    assert checked == [True, False]
    two_tasks(experiment("finetune", model__width=4))
    assert checked == [True, False] * 2


def test_without_a_compiler_a_run_goes_on_in_eager_torch(monkeypatch):
    monkeypatch.setattr("distcl.kernels.compiled._compiled_call", lambda: crash)
    state, (note,) = two_tasks(experiment(train__compile=True))
    cause = "it failed with RuntimeError: no kernel image is available"
    assert note == f"train.compile falls back to eager torch, since {cause}."
    assert same_state(state, learn_tasks(experiment(), 2))


@pytest.mark.parametrize("method", ["dkt", "derpp", "lvt-plus"])
@pytest.mark.parametrize("stale", [False, True])
def test_a_replay_that_keeps_old_inputs_is_undone_and_a_right_one_counts_once(method, stale):
    """Only a GPU records graphs, so the step itself stands in for its replay."""

    def two_steps(graph):
        task = dry_run_task(experiment(method), 2, CPU)
        phase, notes = task.main_phase(), []
        stepper = Stepper(phase, task, notes.append)
        batches = feed(phase.draws, 0, task.generator, task.stream, task.settings, CPU)
        first, second = next(batches), next(batches)
        stepper(first, 0.01)
        stepper.graph = graph and partial(graph, stepper, first)
        loss = stepper(second, 0.01)
        # Not the stepper's own list of what a step changes, from which a tensor could be missing.
        state = task.method.state_dict() | task.memory.tensors() | stepper.optimizer.tensors() | task.loss_terms
        return [loss, *state.values()], notes

    def graph(stepper, recorded, step, inputs):
        replay = (lambda inputs: step(recorded)) if stale else step
        return checked_replay(replay, step, inputs, stepper._changed_by_steps(), stepper.parameters)

    (found, notes), (expected, _) = two_steps(graph), two_steps(None)
    assert all(torch.equal(*pair) for pair in zip(found, expected, strict=True))
    assert ["train.cuda_graphs falls back" in note for note in notes] == [True] * stale


@pytest.mark.parametrize(
    ("loss", "update", "agrees"), [(1.005, 1, True), (1.02, 1, False), (1, 1.2, True), (1, 1.3, False), (1, 0, False)]
)
def test_a_replay_must_come_near_both_the_loss_and_the_update(loss, update, agrees):
    weight = torch.tensor([100.0])

    def step(inputs, loss=1, update=1):
        weight.sub_(2 * update)
        return {"loss": torch.tensor(4.0 * loss)}

    with nullcontext() if agrees else pytest.raises(FastPathError):
        losses = checked_replay(partial(step, loss=loss, update=update), step, [weight], [weight], [weight])
        assert losses == {"loss": 4}
    assert weight.item() == (98 if agrees else 100)


def test_a_path_that_cannot_be_compared_is_not_trusted(monkeypatch):
    monkeypatch.setattr(fast_paths, "copy", SimpleNamespace(deepcopy=crash))
    state, (note,) = two_tasks(experiment(**TILED))
    assert "since the pass to compare it with failed with RuntimeError" in note
    assert same_state(state, in_eager_torch())
