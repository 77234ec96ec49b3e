import copy
from functools import partial

import numpy as np
import pytest
import torch

from distcl.methods.sampling import learning_rate
from distcl.store.state import State
from distcl.training.learn import begin_task
from distcl.training.optimizers import Optimizers, muon, orthogonalised
from helpers import CPU, experiment, resolved


def by_singular_values(matrix):
    """A Newton-Schulz step is a polynomial of each singular value."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("seed", range(8))
def test_orthogonalising_changes_only_the_singular_values_and_brings_them_near_one(seed):
    rng = np.random.default_rng(seed)
    short = rng.integers(1, 20)
    matrices = rng.normal(size=(3, *rng.permutation([short, 4 * short]))) * 10.0 ** rng.integers(-2, 4, (3, 1, 1))
    expected = np.stack([by_singular_values(each) for each in matrices])
    result = orthogonalised(torch.tensor(matrices)).numpy()
    assert result == pytest.approx(expected, abs=1e-3)
    assert np.linalg.svd(result, compute_uv=False) == pytest.approx(1, abs=0.35)
    in_bf16 = orthogonalised(torch.tensor(matrices), bf16=True).double().numpy()
    assert 0 < np.linalg.norm(in_bf16 - expected) < 0.05 * np.linalg.norm(expected)


def test_two_muon_steps_on_weights_of_equal_and_unequal_shapes():
    rng, shapes = np.random.default_rng(0), [(6, 4, 3, 3), (36, 5), (6, 4, 3, 3), (5, 36), (6, 4, 3, 3)]

    def tensor(array):
        return torch.tensor(array).to(memory_format=torch.channels_last) if array.ndim == 4 else torch.tensor(array)

    expected, averages = [rng.normal(size=shape) for shape in shapes], [0] * len(shapes)
    weights = [torch.nn.Parameter(tensor(each)) for each in expected]
    train = resolved(train__momentum=0.8, train__weight_decay=0.5).settings.train
    kept = [torch.zeros_like(each) for each in weights]
    for _ in range(2):
        for index, shape in enumerate(shapes):
            gradient = rng.normal(size=shape)
            weights[index].grad = tensor(gradient)
            averages[index] = 0.8 * averages[index] + 0.2 * gradient
            update = by_singular_values((0.2 * gradient + 0.8 * averages[index]).reshape(shape[0], -1))
            expected[index] = 0.95 * expected[index] - 0.1 * 0.2 * 6 * update.reshape(shape)
        with torch.no_grad():
            muon(weights, kept, 0.1, train, bf16=False)
    for weight, values in zip(weights, expected, strict=True):
        assert weight.detach().numpy() == pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize("method", ["lvt", "dkt", "er"])
def test_muon_takes_the_backbones_matrices_and_adamw_all_else(method):
    case = experiment(method, train__optimizer="muon")
    network = begin_task(State(), case.config, case.stream, CPU).method
    names = {parameter: name for name, parameter in network.named_parameters()}
    groups = Optimizers(network, list(names)).groups
    adamw, muon = (
        [names[parameter] for group in groups if group.optimizer == each for parameter in group.parameters]
        for each in ("adamw", "muon")
    )
    assert sorted(adamw + muon) == sorted(names.values())
    assert muon
    assert all(name.startswith("backbone.") and name.endswith(".weight") for name in muon)


@pytest.mark.parametrize(
    ("values", "of_torch"),
    [
        ({}, torch.optim.SGD),
        ({"train__momentum": 0.9, "train__nesterov": True}, partial(torch.optim.SGD, momentum=0.9, nesterov=True)),
        ({"train__optimizer": "adamw"}, torch.optim.AdamW),
    ],
)
def test_steps_are_those_of_torchs_classes_also_for_a_parameter_that_joins_late(values, of_torch):
    case = experiment("er", train__weight_decay=0.1, **values)
    network = begin_task(State(), case.config, case.stream, CPU).method
    ours, theirs = list(network.parameters()), list(copy.deepcopy(network).parameters())
    optimizers = Optimizers(network, ours)
    groups = [{"params": [each], "weight_decay": 0.1 * (each.dim() > 1)} for each in theirs]
    reference = of_torch(groups, 0.05)
    for skipped in (3, 3, 0):
        for own, other in zip(ours[skipped:], theirs[skipped:], strict=True):
            other.grad = torch.randn_like(own)
            own.grad = other.grad.clone()
        optimizers.step(0.05)
        reference.step()
    torch.testing.assert_close(ours, theirs)
    assert all(each.grad is None for each in ours)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_parameter_without_a_gradient_does_not_even_decay(optimizer):
    case = experiment("er", train__optimizer=optimizer, train__weight_decay=0.5)
    network = begin_task(State(), case.config, case.stream, CPU).method
    before, (first, *others) = copy.deepcopy(list(network.parameters())), network.parameters()
    first.grad = torch.ones_like(first)
    Optimizers(network, [first, *others]).step(0.1)
    assert list(map(torch.equal, before, network.parameters())) == [False] + [True] * len(others)


def test_one_cycle_rises_for_a_tenth_and_then_falls():
    train = resolved(train__schedule="one_cycle", train__epochs=5, train__lr=2).settings.train
    rates = [learning_rate(train, epochs) for epochs in (0, 0.25, 0.5, 2.75, 5)]
    assert rates == pytest.approx([0.02, 1.01, 2, 1.01, 0.02])
