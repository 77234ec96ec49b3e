"""GEM's and A-GEM's steps against a general solver of the problems that their papers state."""

import copy
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from distcl.checks.contract.two_workers import DoublePrecision
from distcl.methods import agem, gem
from distcl.training.feed import feed
from distcl.training.learn import begin_task
from distcl.training.step import Stepper
from helpers import CPU, experiment, learn_tasks

SOLVER = {"method": "SLSQP", "options": {"ftol": 1e-14, "maxiter": 500}}


def nearest_allowed(gradient, references):
    """The primal problem: the nearest vector that makes no obtuse angle with any reference."""
    constraint = {"type": "ineq", "fun": lambda z: references @ z, "jac": lambda z: references}
    return minimize(
        lambda z: ((z - gradient) ** 2).sum() / 2,
        gradient,
        jac=lambda z: z - gradient,
        constraints=constraint,
        **SOLVER,
    ).x


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_the_projections_are_the_nearest_allowed_vectors(seed, tasks):
    gradient, *references = np.random.default_rng(seed).normal(size=(1 + tasks, 12))
    references = np.array(references)
    found = gem.project(torch.tensor(gradient), torch.tensor(references), margin=0)
    assert found.numpy() == pytest.approx(nearest_allowed(gradient, references), abs=1e-5)
    found = agem.project(torch.tensor(gradient), torch.tensor(references[0]))
    assert found.numpy() == pytest.approx(nearest_allowed(gradient, references[:1]), abs=1e-5)


@given(st.integers(0, 2**32))
def test_gems_margin_bounds_the_dual_variables(seed):
    references = np.random.default_rng(seed).normal(size=(4, 12))
    gradient = references[1] - 2 * references[0]
    dual = minimize(
        lambda v: ((gradient + v @ references) ** 2).sum() / 2, np.ones(4), bounds=[(0.5, None)] * 4, **SOLVER
    )
    found = gem.project(torch.tensor(gradient), torch.tensor(references), margin=0.5)
    assert found.numpy() == pytest.approx(gradient + dual.x @ references, abs=1e-4)


def test_parallel_and_zero_references_are_no_obstacle():
    gradient, reference = torch.tensor([-1.0, 1]), torch.tensor([1.0, 0])
    assert gem.project(gradient, torch.stack([reference, reference, 0 * reference]), 0).tolist() == pytest.approx(
        [0, 1], abs=1e-6
    )
    assert agem.project(gradient, 0 * reference).tolist() == [-1, 1]


def gradient_on(network, inputs, chosen):
    loss = F.cross_entropy(network(inputs.images[chosen]), inputs.labels[chosen])
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, network.parameters())]).numpy()


@pytest.mark.parametrize("method", ["gem", "agem"])
def test_real_steps_follow_the_projected_gradient(method):
    margin = {"method__margin": 0} if method == "gem" else {}
    case, conflicts = experiment(method, train__epochs=2, train__clip=0, train__cpu_kernels=False, **margin), 0
    with DoublePrecision():
        task = begin_task(learn_tasks(case, 2), case.config, case.stream, CPU)
        phase = task.main_phase()
        stepper = Stepper(phase, task)
        for inputs in itertools.islice(feed(phase.draws, 0, task.generator, case.stream, task.settings, CPU), 5):
            before, of_task = copy.deepcopy(task.method), inputs.labels // 2
            references = [of_task == 0, of_task == 1] if method == "gem" else [of_task < 2]
            vectors = np.array([gradient_on(before, inputs, each) for each in (of_task == 2, *references)])
            stepper(inputs, lr=0.1)
            pairs = zip(before.parameters(), task.method.parameters(), strict=True)
            step = torch.cat([(old - new).flatten() for old, new in pairs]).detach().numpy() / 0.1
            # The answer lies in the span of these vectors, so the solver can work in a basis of that.
            basis, _ = np.linalg.qr(vectors.T)
            assert np.abs(step - basis @ nearest_allowed(vectors[0] @ basis, vectors[1:] @ basis)).max() < 1e-5
            conflicts += (vectors[1:] @ vectors[0] < 0).any()
    assert conflicts
