"""Each fast path against plain eager torch."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from distcl.kernels import cpu_kernels
from distcl.kernels.cpu_kernels import CpuKernels
from distcl.kernels.tiled_attention import tiled_attention
from distcl.kernels.winograd import winograd_convolution
from distcl.models.lvt import plain_external_attention
from helpers import SMOKE, cli, experiment, learn_tasks, update_error

WIDE = {
    "lvt": {"model__grid": 16},
    "er": {"model__width": 64, "model__blocks": [1, 1], "model__stem_stride": 1},
    "dkt": {"model__width": 128, "model__drop_path": 0},
}


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 5), st.integers(1, 4), st.integers(1, 4))
def test_winograd_matches_direct_convolution_with_both_gradients(count, inputs, outputs, rows, columns):
    torch.manual_seed(0)
    images = torch.randn(count, inputs, 4 * rows, 4 * columns, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, requires_grad=True)
    results = winograd_convolution(images, weight), F.conv2d(images, weight, padding=1)
    gradient = torch.randn_like(results[1])
    fast, direct = ([result, *torch.autograd.grad(result, (images, weight), gradient)] for result in results)
    assert all((a - b).norm() < 1e-4 * b.norm() for a, b in zip(fast, direct, strict=True))


def test_tiled_attention_matches_the_plain_one_with_all_gradients_and_statistics():
    torch.manual_seed(0)
    query, value = (torch.randn(3, 2, 5, 4).add(1).double().requires_grad_() for _ in range(2))
    key, bias = (torch.randn(2, 5, width).double().requires_grad_() for width in (4, 5))
    gradient, found = torch.randn_like(value), []
    for attention in (tiled_attention, plain_external_attention):
        norm = torch.nn.BatchNorm2d(2).double()
        result = attention(query, key, value, norm, bias, 0.7)
        gradients = torch.autograd.grad(result, (query, key, value, bias, norm.weight), gradient)
        found.append([result, *gradients, *norm.buffers()])
    torch.testing.assert_close(*found)


def test_fast_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    def dropped(seed):
        torch.manual_seed(seed)
        with CpuKernels():
            return torch.nn.Dropout(0.1)(torch.ones(1001, 1001))

    assert (dropped(0) == 0).float().mean() == pytest.approx(0.1, abs=2e-3)
    assert dropped(0).mean() == pytest.approx(1, abs=2e-3)
    assert torch.equal(dropped(0), dropped(0))
    assert not torch.equal(dropped(0), dropped(1))


@pytest.mark.parametrize("shape", [(4100, 128), (64, 65, 128), (65, 8, 8, 128)])
def test_a_linear_layer_as_a_convolution_matches_with_all_gradients(shape, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "convolutions_outrun_products", lambda: True)
    torch.manual_seed(0)
    layer, values = torch.nn.Linear(128, 130), torch.randn(shape, requires_grad=True)
    with CpuKernels(), FlopCounterMode(display=False) as counter:
        results = [layer(values)]
    assert list(counter.get_flop_counts()["Global"]) == [torch.ops.aten.convolution]
    results.append(layer(values))
    gradient = torch.randn_like(results[1])
    fast, plain = ([each, *torch.autograd.grad(each, (values, *layer.parameters()), gradient)] for each in results)
    assert all((a - b).norm() < 1e-5 * b.norm() for a, b in zip(fast, plain, strict=True))


@pytest.mark.parametrize(("method", "as_convolutions"), [("lvt", False), ("er", False), ("dkt", False), ("dkt", True)])
def test_cpu_kernels_train_as_eager_torch_does(method, as_convolutions, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "convolutions_outrun_products", lambda: as_convolutions)
    for least in ("WINOGRAD_ELEMENTS", "GELU_ELEMENTS", "LINEAR_ELEMENTS"):
        monkeypatch.setattr(cpu_kernels, least, 1)
    values = WIDE[method] | {"train__lr": 1e-3}
    error = update_error(experiment(method, **values), experiment(method, train__cpu_kernels=False, **values))
    assert 0 < error < 0.01


@pytest.mark.slow
def test_compiled_steps_train_as_eager_ones_do_and_a_growing_head_compiles_nothing():
    assert update_error(experiment(train__compile=True), experiment()) < 0.01
    second = learn_tasks(experiment(train__compile=True), 2)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert learn_tasks(experiment(train__compile=True), 3, state=second).scores.tasks == 3


def test_bf16_learns():
    assert learn_tasks(experiment("lvt", "digits", "small", train__precision="bf16"), 1).scores.matrix[0][0] > 90


@pytest.fixture
def brief_estimates():
    """Switches conftest's fixture off in this file. Estimates that are timed so briefly are too noisy to compare."""


def test_a_dry_run_measures_an_estimate_that_grows_with_the_work():
    one, ten = (
        cli("train", *SMOKE, "--set", f"train.epochs={epochs}", "--dry-run", "--json").json["plan"]
        for epochs in (20, 400)
    )
    assert (one["steps"], ten["steps"]) == (180, 3600)
    assert 0 < one["estimate"]["seconds"] * 4 < ten["estimate"]["seconds"]
    assert ten["estimate"]["device_hours"] > 0
