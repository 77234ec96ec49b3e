"""What the training loop hands to a method. None of it depends on the number of workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor, nn

from distcl.config.settings import MethodSettings
from distcl.memory.store import Memory
from distcl.models.layers import Backbone

if TYPE_CHECKING:
    from distcl.methods.base import Method


def _no_slots() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class BatchIndices:
    """One step's global batch, chosen on the host: new images first, then any replayed."""

    rows: np.ndarray
    slots: np.ndarray = field(default_factory=_no_slots)
    """The memory slots of the replayed images."""
    writes: np.ndarray = field(default_factory=_no_slots)
    """The reservoir slots that the new images take."""


Draw = BatchIndices
"""The name that plug-ins written for distcl 0.1 import."""


@dataclass(frozen=True)
class Batch:
    """One step's batch on the device. Everything here covers the images of all workers."""

    labels: Tensor
    slots: Tensor
    writes: Tensor
    features: Callable[[nn.Module], Tensor]
    """Passes the augmented images through a backbone, and gives the features of all of them."""

    @property
    def new(self) -> slice:
        return slice(len(self.labels) - len(self.slots))

    @property
    def replayed(self) -> slice:
        return slice(len(self.labels) - len(self.slots), None)


@dataclass(frozen=True)
class Phase:
    """A part of a task's training, with an optimiser of its own."""

    name: str
    steps: int
    draws: Iterator[BatchIndices]
    loss: Callable[["Task", Batch], Tensor]
    lr: Callable[[int], float]
    frozen: Sequence[nn.Module | nn.Parameter] = ()
    """Not trained during this phase."""
    in_eval_mode: Sequence[nn.Module] = ()


class Task(ABC):
    number: int
    """Counts from 1."""
    classes: range
    """The new classes. Those before them are old."""
    rows: np.ndarray
    """The task's rows in the training split."""
    rows_so_far: np.ndarray
    labels: np.ndarray
    """The class of every row in the training split."""
    memory: Memory
    teacher: "Method[MethodSettings] | None"
    """The method as the previous task left it, frozen, if it sets `needs_teacher`."""
    diagnostics: dict[str, float]
    """Figures to store with the task's scores."""
    loss_terms: dict[str, Tensor]
    """Those of the latest step."""

    def term(self, name: str, value: Tensor) -> Tensor:
        """Returns a part of the loss unchanged, and has it logged as `loss/NAME`."""
        self.loss_terms[name] = value.detach()
        return value

    @abstractmethod
    def generator(self, *purpose: int | str) -> np.random.Generator:
        """Random numbers that depend on the seed, the task and `purpose` alone."""

    @abstractmethod
    def features(self, rows: np.ndarray, augmented: bool = False, backbone: Backbone | None = None) -> Tensor:
        """Features of training rows, in eval mode and without gradients, from the method's backbone or another."""

    @abstractmethod
    def mean_over_batches(self, measure: Callable[[Batch], list[Tensor]]) -> list[Tensor]:
        """Averages `measure` over one eval-mode pass of the task's unaugmented images."""

    @abstractmethod
    def choose_exemplars(self) -> None:
        """Cut the old classes to their quota and add the new ones, by `memory.policy`."""
