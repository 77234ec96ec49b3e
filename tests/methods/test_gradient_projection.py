"""GEM's and A-GEM's steps against a general solver of the problems that their papers state."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from distcl.contract.exact_arithmetic import DoublePrecision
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


@pytest.mark.parametrize("method", ["gem", "agem"])
def test_a_real_step_follows_the_projected_gradient(method):
    margin = {"method__margin": 0} if method == "gem" else {}
    case = experiment(method, train__clip=0, train__cpu_kernels=False, **margin)
    with DoublePrecision():
        task = begin_task(learn_tasks(case, 2), case.config, case.stream, CPU)
        phase, plain = task.main_phase(), copy.deepcopy(task.method).train()
        inputs = next(feed(phase.draws, 0, task.generator, case.stream, task.settings, CPU))
        # The new images become copies of exemplars with other labels, so that their gradients are sure to conflict.
        inputs.images[:16] = inputs.images[16:32]

        def gradient_on(chosen):
            loss = F.cross_entropy(plain(inputs.images[chosen]), inputs.labels[chosen])
            return torch.cat([each.flatten() for each in torch.autograd.grad(loss, plain.parameters())]).numpy()

        old_task = inputs.labels // 2
        groups = [old_task == 0, old_task == 1] if method == "gem" else [old_task < 2]
        vectors = np.array([gradient_on(each) for each in (old_task == 2, *groups)])
        Stepper(task.method, phase, task, CPU)(inputs, lr=1)
        pairs = zip(plain.parameters(), task.method.parameters(), strict=True)
        step = torch.cat([(before - after).flatten() for before, after in pairs]).detach().numpy()
    assert (vectors[1:] @ vectors[0] < 0).any()
    # The answer lies in the span of these vectors, so the solver can work in a basis of that.
    basis, _ = np.linalg.qr(vectors.T)
    assert np.abs(step - basis @ nearest_allowed(vectors[0] @ basis, vectors[1:] @ basis)).max() < 1e-5
