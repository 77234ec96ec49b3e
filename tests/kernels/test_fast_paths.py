"""Each fast path against plain eager torch."""

import copy
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from distcl.costs.dry_run import dry_run_task, on_noise
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.kernels import cpu_kernels
from distcl.kernels.cpu_kernels import CpuKernels
from distcl.kernels.cuda_kernels import CudaKernels
from distcl.kernels.tiled_attention import tiled_attention
from distcl.kernels.winograd import winograd_convolution
from distcl.models.external_attention import folded_attention, plain_attention
from distcl.store.state import State
from distcl.training.forward import global_features, uses_bf16
from distcl.training.learn import Hooks, learn
from helpers import CPU, experiment, learn_tasks, resolved, update_error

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


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("fast", [tiled_attention, folded_attention])
def test_folded_attention_matches_the_plain_one_with_all_gradients_and_statistics(fast, training):
    torch.manual_seed(0)
    query, value = (torch.randn(3, 2, 5, 4).add(1).double().requires_grad_() for _ in range(2))
    key, bias = (torch.randn(2, 5, width).double().requires_grad_() for width in (4, 5))
    gradient, found = torch.randn_like(value), []
    for attention in (fast, plain_attention):
        norm = torch.nn.BatchNorm2d(2).double().train(training)
        for tensor, values in zip(norm.state_dict().values(), ([2, -1], [3, 1], [1, 4], [2, 5]), strict=False):
            tensor.copy_(torch.tensor(values))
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


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_pooling_without_a_gradient_gives_torchs_values(count, channels, height, width, ceil_mode):
    images = torch.randn(count, channels, height + 1, width + 1).contiguous(memory_format=torch.channels_last)
    pool = torch.nn.MaxPool2d(2, ceil_mode=ceil_mode)
    with mock.patch.object(cpu_kernels, "POOL_ELEMENTS", 1), CpuKernels():
        fast = pool(images)
    assert torch.equal(fast, pool(images))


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


@pytest.mark.parametrize("options", [{}, {"scale": 0.5}, {"is_causal": True}])
def test_attention_as_products_matches_the_fused_one_with_all_gradients(options, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "convolutions_outrun_products", lambda: True)
    monkeypatch.setattr(cpu_kernels, "ATTENTION_ELEMENTS", 1)
    torch.manual_seed(0)
    inputs = [torch.randn(3, 2, tokens, 4, dtype=torch.double, requires_grad=True) for tokens in (5, 6, 6)]
    with CpuKernels(bf16=True):
        results = [F.scaled_dot_product_attention(*inputs, **options)]
    assert ("Flash" in results[0].grad_fn.name()) == bool(options)
    results.append(F.scaled_dot_product_attention(*inputs, **options))
    gradient = torch.randn_like(results[1])
    torch.testing.assert_close(*([each, *torch.autograd.grad(each, inputs, gradient)] for each in results))


@pytest.mark.parametrize(("method", "as_convolutions"), [("lvt", False), ("er", False), ("dkt", False), ("dkt", True)])
def test_cpu_kernels_train_as_eager_torch_does(method, as_convolutions, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "convolutions_outrun_products", lambda: as_convolutions)
    for least in ("WINOGRAD_ELEMENTS", "GELU_ELEMENTS", "LINEAR_ELEMENTS"):
        monkeypatch.setattr(cpu_kernels, least, 1)
    values = WIDE[method] | {"train__lr": 1e-3, "scenario__images_per_class": 8, "train__batch_size": 8}
    error = update_error(experiment(method, **values), experiment(method, train__cpu_kernels=False, **values))
    assert 0 < error < 0.01


@pytest.mark.parametrize(
    ("method", "graphs"),  # DKT's teacher runs in eval mode
    [pytest.param("lvt", 1, marks=pytest.mark.slow), pytest.param("dkt", 2, marks=pytest.mark.exhaustive)],
)
def test_ten_tasks_and_a_second_trial_compile_once_and_train_as_eager_steps_do(method, graphs):
    values = {"scenario.classes": 20, "scenario.tasks": 10, "memory.size": 40, "train.lr": 1e-3}
    values |= {"train.batch_size": 32}  # LVT's own. The compiled code holds for a range of sizes, and not for all
    values |= {"model.dropout": 0.1} if method == "lvt" else {}
    torch.compiler.reset()
    compiled, notes = torch._dynamo.utils.counters["stats"], []
    compiled.clear()
    for trial in ({}, {"method.temperature": 3, "train.lr": 2e-3, "seed": 1}):
        case, state = on_noise(method, values | trial | {"train.compile": True}, "smoke"), State()
        for _ in range(10):
            state = learn(state, case.config, case.stream, CPU, Hooks(note=notes.append))
    assert (state.scores.tasks, compiled["unique_graphs"], notes) == (10, graphs, [])
    fast, eager = (on_noise(method, values | {"train.compile": each}, "smoke") for each in (True, False))
    assert 0 < update_error(fast, eager) < 0.02


@pytest.mark.parametrize("method", ["lvt", "dkt", "er"])
def test_the_gpu_kernels_give_plain_torchs_features_gradients_and_statistics(method):
    """They are plain Python over torch's operations, so they run on a CPU too."""
    task = dry_run_task(experiment(method, **({"model__grid": 16} if method == "lvt" else {})), 1, CPU)
    next(task.method.backbone.parameters()).requires_grad_(False)
    images, found = torch.randn(4, 3, 16, 16), []
    for fast in (True, False):
        backbone = copy.deepcopy(task.method.backbone)
        torch.manual_seed(0)
        with torch.autocast("cpu"), CudaKernels(backbone, bf16=True) if fast else nullcontext():
            features = backbone(images)
        features.float().square().sum().backward()
        gradients = [each.grad for name, each in backbone.named_parameters() if "score_norm.bias" not in name]
        found.append([features, *gradients, *backbone.buffers()])
    # Only the folded attention rounds in another way.
    torch.testing.assert_close(*found, rtol=0.05 * (method == "lvt"), atol=0.05 * (method == "lvt"))


@pytest.mark.parametrize("has_bf16", [True, False])
def test_auto_chooses_bf16_on_a_cpu_that_has_it_but_not_for_a_stored_run(has_bf16, monkeypatch):
    monkeypatch.setattr("distcl.training.forward.has_bf16", lambda: has_bf16)
    configs = {preset: resolved(preset=preset) for preset in ("paper", "medium", "small", "smoke")}
    configs["fp32"] = resolved(preset="paper", train__precision="fp32")
    earlier = {key: value for key, value in configs["paper"].values.items() if key != "train.cpu_bf16"}
    configs["stored"] = ResolvedConfig.from_stored(earlier)
    chosen = [name for name, config in configs.items() if uses_bf16(config.settings, CPU.device)]
    assert chosen == (["paper", "medium"] if has_bf16 else [])


def test_in_bf16_dkts_features_and_its_layer_norms_gradients_stay_near_those_in_fp32():
    task, found = dry_run_task(on_noise("dkt", {"model.drop_path": 0}, "smoke"), 2, CPU), []
    torch.manual_seed(0)
    images, backbone, direction = torch.randn(32, 3, 32, 32), task.method.backbone.train(), torch.randn(32, 16)
    for precision in ("bf16", "fp32"):
        features = global_features(backbone, images, 32, CPU, task.settings.with_train(precision=precision))
        found.append([features, *torch.autograd.grad(features, backbone.sabs[0].attention_norm.weight, direction)])
    features_error, gradient_error = ((a - b).norm() / b.norm() for a, b in zip(*found, strict=True))
    assert 0 < features_error < 0.1 and gradient_error < 0.3


def test_bf16_learns():
    assert learn_tasks(experiment("lvt", "digits", "small", train__precision="bf16"), 1).scores.matrix[0][0] > 90


def test_in_bf16_a_convolution_that_strides_over_a_single_position_has_a_true_gradient():
    settings = resolved("er", train__precision="bf16").settings
    for _ in range(20):  # what oneDNN leaves there depends on what the memory held
        torch.full((64, 32, 3, 3), 1e30)
        layer = torch.nn.Conv2d(32, 64, 3, 2, 1, bias=False).to(memory_format=torch.channels_last)
        images = torch.randn(8, 32, 1, 1).contiguous(memory_format=torch.channels_last)
        global_features(layer, images, 8, CPU, settings).sum().backward()
        expected = F.pad(images.sum(0).expand(64, -1, -1, -1), (1, 1, 1, 1))
        assert torch.allclose(layer.weight.grad, expected, atol=0.1)
