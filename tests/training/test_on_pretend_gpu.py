"""The loop on a pretend GPU, which finds faults of placement, memory and control flow. It is no real GPU."""

import gc
import itertools
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distcl.costs.dry_run import dry_run_task, on_noise
from distcl.costs.gpu_use import measure_gpu_use
from distcl.plugins.registry import BUILT_IN
from distcl.training import fast_paths, fastest_path
from distcl.training.batch_sizes import INFERENCE, in_parts
from distcl.training.fastest_path import Timing
from distcl.training.feed import feed
from distcl.training.learn import Hooks, fit
from distcl.training.step import Stepper
from helpers import CPU, GPU, experiment, learn_tasks

NO_GRAPH = ("gem", "gss", "ert", "ridge")
STEPPED = """
from distcl.methods.er import Er

class Mine(Er):
    steps = 0
    {}

    def loss(self, task, batch):
        self.steps += 1
        return super().loss(task, batch) * (1 + self.steps / 1000)
"""


def distance(first, second):
    joined = [torch.cat([each.cpu().flatten().float() for each in state.weights.values()]) for state in (first, second)]
    return ((joined[0] - joined[1]).norm() / joined[1].norm()).item()


def timed_as(monkeypatch, seconds_of):
    """Gives each path the timing that `seconds_of` says, in place of the clock's."""

    class Timings(dict):
        def __setitem__(self, path, measured):
            super().__setitem__(path, Timing(*seconds_of(path)))

    monkeypatch.setattr(fastest_path._timings, "default_factory", Timings)


def test_it_raises_where_cuda_would(pretend):
    pretend("T4", "T4")
    first, second = (torch.ones(2, device=f"cuda:{index}") for index in range(2))
    assert ((first + torch.tensor(1)).device, second[torch.tensor([0])].device) == (first.device, second.device)
    for wrong in (lambda: first + second, lambda: first + torch.ones(2), first.numpy, lambda: first.to("cuda:2")):
        with pytest.raises((RuntimeError, TypeError)):
            wrong()
    assert first.cpu().numpy().tolist() == [1, 1]


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(name, marks=() if name in ("lvt-plus", "derpp", "ridge") else pytest.mark.slow)
        for name in (*BUILT_IN, "lvt-plus")
    ],
)
def test_every_method_trains_as_on_the_cpu_and_is_graphed_unless_it_reads_back(method, pretend, monkeypatch):
    values = {"train__epochs": 6, "train__lr": 2**-10} if method != "ridge" else {}
    # A graph holds the rate in fp32, which this one fits exactly. Muon would magnify any rounding.
    values |= {"method__rotations": 0.5, "train__schedule": "steps"} if method == "lvt-plus" else {}
    case = experiment(method, **values)
    on_cpu, machine = learn_tasks(case, 2), pretend("T4")
    timed_as(monkeypatch, lambda path: (1e-3 / (1 + ("cuda_graphs" in path)),) * 2)
    on_gpu = learn_tasks(case, 2, GPU)
    assert [each["device"] for each in on_gpu.scores.trained_with] == ["cuda"] * 2
    assert (machine.replays > 0) == (method not in NO_GRAPH)
    assert distance(on_gpu, on_cpu) < 1e-4
    assert sorted(on_gpu.memory.rows) == sorted(on_cpu.memory.rows)


@pytest.mark.parametrize("method", ["lvt", "dkt", "derpp"])
def test_bf16_is_the_default_where_the_card_has_it(method, pretend):
    pretend("L4")
    assert learn_tasks(experiment(method), 2, GPU).scores.trained_with[1]["precision"] == "bf16"


def test_fp32_never_convolves_in_tf32_and_the_callers_choice_comes_back(pretend):
    machine = pretend("A100")
    learn_tasks(experiment("er", train__precision="fp32"), 1, GPU)
    assert (machine.convolutions_in_tf32, torch.backends.cudnn.allow_tf32) == (0, True)
    torch.conv2d(*torch.ones(2, 1, 1, 1, 1, device="cuda"))
    assert machine.convolutions_in_tf32 == 1


@pytest.mark.parametrize(
    ("launching", "plain", "factors", "given", "chosen"),
    [
        (1, 0.02, {"cuda_graphs": 0.2, "cuda_kernels": 1.1}, {}, (True, True, False)),
        (1, 0.02, {"cuda_graphs": 1.1, "cuda_kernels": 0.9}, {}, (False, False, False)),
        (0.3, 0.02, {"cuda_graphs": 0.9, "cuda_kernels": 1.1}, {}, (False, True, False)),
        (1, 9, {"cuda_graphs": 0.5, "cuda_kernels": 1.1, "compile": 0.7}, {}, (True, True, True)),
        (1, 9, {"cuda_graphs": 0.5, "cuda_kernels": 1.1, "compile": 1.2}, {}, (True, True, False)),
        (1, 0.02, {"cuda_kernels": 0.9}, {"train__cuda_graphs": False}, (False, False, False)),
        (1, 0.02, {"cuda_graphs": 0.2}, {"train__cuda_kernels": False}, (True, False, False)),
    ],
)
def test_the_fastest_path_is_chosen_once_and_what_the_user_sets_stays(
    launching, plain, factors, given, chosen, pretend, monkeypatch
):
    def seconds(path):
        whole = plain * np.prod([factors[name] for name in path])
        return launching * whole, whole

    def paths_after(steps):
        task = dry_run_task(experiment("er", train__epochs=15, **given), 2, GPU)
        phase = task.main_phase()
        stepper = Stepper(phase, task, pytest.fail)
        for inputs in itertools.islice(feed(phase.draws, 0, task.generator, task.stream, task.settings, GPU), steps):
            stepper(inputs, 1e-3)
        train = task.settings.train
        assert (stepper.paths.is_choosing, bool(stepper.graph)) == (False, train.cuda_graphs)
        return train.cuda_graphs, train.cuda_kernels, train.compile

    pretend("T4")
    monkeypatch.setattr("distcl.training.forward.run_compiled", lambda network, images: network(images))
    timed_as(monkeypatch, seconds)
    assert [paths_after(41), paths_after(1)] == [chosen] * 2


@pytest.mark.parametrize(("declaration", "is_graphed"), [("", False), ("capturable = True", True)])
def test_a_users_method_is_graphed_only_if_it_says_so_since_a_slow_change_passes_the_check(
    declaration, is_graphed, pretend, monkeypatch
):
    Path("mine.py").write_text(STEPPED.format(declaration))
    machine = pretend("T4")
    timed_as(monkeypatch, lambda path: (1e-3 / (1 + ("cuda_graphs" in path)),) * 2)
    task = dry_run_task(experiment("mine.py", train__epochs=15), 2, GPU)
    fit(task, phase := task.main_phase(), Hooks(note=pytest.fail))
    assert (machine.replays > 0, task.method.steps < phase.steps) == (is_graphed, is_graphed)


def test_a_graph_whose_check_runs_out_of_memory_gives_way_and_the_step_counts_once(pretend, monkeypatch):
    machine, case = pretend("T4"), experiment("er", train__epochs=3, train__cuda_graphs=True)
    tasks, notes, compute = [dry_run_task(case, 2, each) for each in (GPU, CPU)], [], Stepper.compute_gradients
    failures = iter([torch.OutOfMemoryError()])

    def short_of_memory(stepper, inputs):
        loss = compute(stepper, inputs)
        if machine.replays == 2 and (error := next(failures, None)):
            raise error
        return loss

    monkeypatch.setattr(Stepper, "compute_gradients", short_of_memory)
    for task in tasks:
        fit(task, task.main_phase(), Hooks(note=notes.append))
    assert ["no room for the graph" in note for note in notes] == [True]
    torch.testing.assert_close(tasks[0].method.cpu().state_dict(), tasks[1].method.state_dict())


@pytest.mark.parametrize("method", ["lvt-plus", "dkt", "hal", "agem"])
def test_a_steps_tensors_are_freed_without_the_garbage_collector(method, pretend):
    """They would hold a GPU's memory, and tie the next recording of a graph to this step's stream."""
    pretend("L4")
    task, features = dry_run_task(experiment(method), 2, GPU), []
    task.method.backbone.register_forward_hook(lambda module, images, result: features.append(weakref.ref(result)))
    phase = task.main_phase()
    inputs = next(feed(phase.draws, 0, task.generator, task.stream, task.settings, GPU))
    gc.disable()
    try:
        Stepper(phase, task)(inputs, 1e-3)
        assert features and [each() for each in features] == [None] * len(features)
    finally:
        gc.enable()


@pytest.mark.parametrize("method", ["lvt-plus", "dkt"])
def test_a_tasks_networks_are_freed_without_the_garbage_collector(method, pretend):
    """distcl's own processes collect seldom, so a search would pile them up."""
    machine, case = pretend("T4"), experiment(method, train__epochs=6)
    learn_tasks(case, 2, GPU)  # which puts the data on the GPU
    gc.collect()
    gc.disable()
    try:
        before = machine.allocated
        learn_tasks(case, 2, GPU)
        assert machine.allocated == before
    finally:
        gc.enable()


@given(st.integers(0, 200), st.integers(1, 300), st.integers(1, 50))
def test_work_in_parts_covers_each_item_once_within_what_fits(count, size, fitting):
    def work(part):
        if len(items := range(count)[part]) > fitting:
            raise torch.OutOfMemoryError
        return items

    assert [item for part in in_parts(work, count, size) for item in part] == list(range(count))


def test_one_item_that_does_not_fit_is_an_error():
    def work(part):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        list(in_parts(work, 9, 9))


def test_inference_takes_fewer_images_as_the_free_memory_falls(pretend):
    machine, sizes = pretend("L4"), []
    for machine.allocated in (0, 19 * 2**30, 22 * 2**30):
        sizes.append(INFERENCE.images(32, GPU.device))
    assert sizes == [1024, 256, 8]


@pytest.mark.parametrize("work", ["features", "feed", "check"])
def test_running_out_of_memory_halves_the_images_and_changes_no_result(work, pretend):
    def result():
        if work == "features":
            return task.features(task.rows).cpu()
        if work == "check":
            return torch.tensor(fast_paths._fault(task, fast_paths.Check("cuda_kernels", True)) is None)
        batches = feed(iter(draws), 0, task.generator, task.stream, task.settings, GPU)
        return torch.cat([inputs.images.cpu() for inputs in batches])

    machine = pretend("T4")
    task = dry_run_task(on_noise("lvt", {"scenario.images_per_class": 60, "train.epochs": 4}, "smoke"), 2, GPU)
    draws = list(task.main_phase().draws)
    result()  # which puts the data on the GPU
    machine.peak = before = machine.allocated
    expected = result()
    machine.limit = before + 0.6 * (machine.peak - before)
    torch.testing.assert_close(result(), expected)
    assert machine.refusals > 0 and expected.any()


def test_the_feed_counts_the_replayed_images(pretend):
    machine = pretend("T4")
    task = dry_run_task(on_noise("gem", {"memory.size": 5000}), 10, GPU)
    next(feed(task.main_phase().draws, 0, task.generator, task.stream, task.settings, GPU))
    assert (machine.peak < 2**29, machine.refusals) == (True, 0)


@pytest.mark.filterwarnings("ignore:CUDA is not available")
def test_what_cudnn_takes_while_it_tries_its_kernels_does_not_count_against_sharing(pretend, monkeypatch):
    machine, tried, forward = pretend("L4"), set(), torch.nn.Conv2d.forward

    def trying_each_shape(layer, images):
        if (shape := (images.shape, layer.training)) not in tried:
            tried.add(shape)
            machine.allocate(0, 10 * 2**30)
            machine.free(10 * 2**30)
        return forward(layer, images)

    monkeypatch.setattr(torch.nn.Conv2d, "forward", trying_each_shape)
    assert 0 < measure_gpu_use(experiment("er", train__precision="fp32")).peak_bytes < 2**30
