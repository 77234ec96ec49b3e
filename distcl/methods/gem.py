"""Gradient Episodic Memory (Lopez-Paz and Ranzato, NeurIPS 2017): no step may raise any earlier task's loss."""

import itertools
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from scipy.optimize import nnls
from torch import Tensor

from distcl.config.searched import Searched
from distcl.config.settings import MethodSettings
from distcl.methods.base import Method
from distcl.methods.losses import cross_entropy_of
from distcl.methods.task import Batch, BatchIndices, Task

RIDGE = 1e-9
"""A share of the mean squared length. It keeps the problem solvable when two tasks' gradients are parallel."""


class GemSettings(MethodSettings):
    margin: Annotated[NonNegativeFloat, Searched(values=(0, 0.1, 0.25, 0.5, 1))] = 0.5
    """γ: a projected step adds at least this much of each earlier task's gradient."""
    reference_size: PositiveInt | None = None
    """The most exemplars of each earlier task in a step. Null: all of them."""


def project(gradient: Tensor, references: Tensor, margin: float) -> Tensor:
    """Solves the paper's dual problem: the shortest gradient + referencesᵀ·v for which every v ≥ margin."""
    gram, dots = (each.double().cpu().numpy() for each in (references @ references.T, references @ gradient))
    if (dots >= 0).all() or not np.isfinite(gram.sum() + dots.sum()):  # the loop reports a divergence
        return gradient
    gram += RIDGE * gram.diagonal().mean() * np.eye(len(gram))
    # With gram = L·Lᵀ and v = margin + u, that is a least-squares problem in u ≥ 0.
    lower = np.linalg.cholesky(gram)
    excess, _ = nnls(lower.T, -np.linalg.solve(lower, dots + margin * gram.sum(1)))
    return gradient + torch.from_numpy(margin + excess).to(gradient) @ references


class Gem(Method[GemSettings]):
    revision = 1
    Options = GemSettings
    idle_in_first_task = ("margin", "reference_size")
    takes_reservoir = False
    capturable = False

    def add_replay(self, task: Task, draws: Iterator[BatchIndices]) -> Iterator[BatchIndices]:
        by_task, most = self._slots_by_task(task), self.options.reference_size
        for step, draw in enumerate(draws):
            rng = task.generator("replay", step)
            slots = np.concatenate([draw.slots, *(rng.permutation(each)[:most] for each in by_task)])
            yield BatchIndices(np.concatenate([draw.rows, task.memory.rows[slots]]), slots)

    def loss(self, task: Task, batch: Batch) -> Tensor:
        return cross_entropy_of(self, batch, batch.new)

    def adjust_gradient(self, task: Task, batch: Batch, gradient: Tensor) -> Tensor:
        sizes = [len(each[: self.options.reference_size]) for each in self._slots_by_task(task)]
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=batch.new.stop))
        references = [task.gradient(cross_entropy_of(self, batch, slice(*each))) for each in edges]
        return project(gradient, torch.stack(references), self.options.margin) if references else gradient

    def _slots_by_task(self, task: Task) -> list[np.ndarray]:
        held = task.labels[task.memory.rows]
        slots = (np.flatnonzero((held >= each.start) & (held < each.stop)) for each in self.classes_by_task)
        return [each for each in slots if len(each)]
