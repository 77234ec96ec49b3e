"""Skipped without a GPU. Only the last test needs Ray."""

import itertools
from dataclasses import replace

import pytest
import torch

from distcl.checks.doctor.steps import check_method
from distcl.checks.doctor.suite import STEPPING_METHODS
from distcl.costs.dry_run import dry_run_task
from distcl.costs.gpu_use import measure_gpu_use
from distcl.data.augment import DRAWS, augment
from distcl.hashing import generator
from distcl.training.feed import feed
from distcl.training.learn import Hooks, fit
from distcl.training.step import Stepper
from helpers import GPU, experiment, learn_tasks, run, update_error

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
METHODS = [*STEPPING_METHODS, "lvt-plus"]
NOT_TIMED = {"train__cuda_graphs": False, "train__cuda_kernels": True, "train__compile": False}


def exact(method, **values):
    values |= {"model__drop_path": 0} if method == "dkt" else {}
    values = NOT_TIMED | values
    return experiment(method, train__precision="fp32", train__epochs=3, train__lr=1e-3, **values)


@pytest.mark.parametrize("method", [*METHODS, "ridge"])
def test_it_learns_in_bf16(method):
    epochs = 25 if method == "dytox" else 6  # 6 are too few for it, also in fp32 on a CPU
    case = experiment(method, "digits", "small", scenario__classes=4, train__epochs=epochs)
    scores = learn_tasks(case, group=GPU).scores
    assert (scores.trained_with[1]["precision"], scores.task_il_matrix[1][1] > 85) == ("bf16", True)


def test_augmentation_matches_the_cpus():
    case = experiment("dkt")
    settings, draws = case.config.settings, generator(0).random((200, DRAWS))
    pixels = case.stream.train.images.read(generator(1).integers(1000, size=200), GPU.device)
    on_gpu, on_cpu = (augment(each, draws, settings.augment, settings.images) for each in (pixels, pixels.cpu()))
    assert (on_gpu.cpu().float() - on_cpu).abs().mean() < 0.1


@pytest.mark.parametrize("method", [method for method in METHODS if method != "gem"])  # which solves on the host
def test_a_step_never_waits_for_the_device(method):
    task = dry_run_task(experiment(method, train__epochs=3, **NOT_TIMED), 2, GPU)
    phase = task.main_phase()
    stepper = Stepper(phase, task)
    batches = feed(phase.draws, 0, task.generator, task.stream, task.settings, GPU)
    stepper(next(batches), 0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper(inputs, 0.01) for inputs in itertools.islice(batches, 4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("method", METHODS)
def test_cuda_graphs_train_as_eager_steps_do(method):
    assert update_error(exact(method, train__cuda_graphs=True), exact(method), GPU) < 0.02


@pytest.mark.parametrize("method", ["lvt", "lvt-plus", "dkt"])
def test_compiled_graphs_train_as_eager_steps_do(method):
    assert update_error(exact(method, train__cuda_graphs=True, train__compile=True), exact(method), GPU) < 0.02


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", ["lvt", "dkt", "er"])
def test_the_kernels_agree_with_eager_torch_on_the_paper_networks(method, precision):
    assert check_method(method, {"train.precision": precision}) == {"precision": precision}


@pytest.mark.parametrize(
    ("factor", "fault"),
    [(lambda loss, step: 1 / loss.item(), "reads a tensor's value"), (lambda loss, step: 2.0**step, "differs")],
)
def test_a_step_that_a_graph_cannot_hold_falls_back(factor, fault):
    task, notes, steps = dry_run_task(exact("er", train__cuda_graphs=True), 2, GPU), [], itertools.count()
    phase = task.main_phase()

    def loss(task, batch):
        return (own := phase.loss(task, batch)) * factor(own, next(steps))

    fit(task, replace(phase, loss=loss), Hooks(note=notes.append))
    assert [fault in note for note in notes] == [True]


def test_a_small_network_leaves_room_on_the_gpu_for_others():
    use = measure_gpu_use(experiment("er", **NOT_TIMED))
    assert (0 < use.busy_share < 0.6, 0 < use.peak_bytes < use.free_bytes, use.trials > 1) == (True, True, True)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_workers_train_over_nccl():
    assert len(run("train", "digits", "--preset", "smoke", "--workers", 2, "--json").json["matrix"]) == 3
