"""Accuracy matrices, and the figures that follow from them. All but the calibration error are in percent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple, TypedDict

Matrix = list[list[float | None]]
"""Row i holds the accuracy on tasks 1 to i after learning task i.

Only an extension or a removal can leave a task without test images. It then has None, and no figure counts it.
"""

LOG_LOSS = "log_loss"
"""In the history of a run that is scored on held-out images: their mean log loss, after a fitted temperature."""


class Progress(NamedTuple):
    """How far a task has come, and the mean loss of its latest steps."""

    task: int
    step: int
    steps: int
    loss: float


def row_mean(row: Sequence[float | None], weights: Sequence[int] | None = None) -> float:
    scored = {task: value for task, value in enumerate(row) if value is not None}
    return fmean(scored.values(), weights and [weights[task] for task in scored])


def final_accuracy(matrix: Matrix) -> float:
    return row_mean(matrix[-1])


def average_accuracy(matrix: Matrix) -> float:
    return fmean(map(row_mean, matrix))


def weighted_average_accuracy(matrix: Matrix, task_sizes: list[int]) -> float:
    """Average incremental accuracy in which every class counts the same, however the tasks divide them."""
    return fmean(row_mean(row, task_sizes) for row in matrix)


TableMetric = Literal[
    "final_accuracy", "average_accuracy", "weighted_average_accuracy", "task_il_accuracy", "forgetting"
]
Objective = Literal["final", "average"]
OBJECTIVES = {"final": final_accuracy, "average": average_accuracy}


def _old_tasks(matrix: Matrix) -> Iterator[tuple[list[float], float]]:
    """For each task but the newest: its earlier accuracies, and its accuracy in the last row."""
    for task, last in enumerate(matrix[-1][:-1]):
        earlier = [value for row in matrix[task:-1] if (value := row[task]) is not None]
        if earlier and last is not None:
            yield earlier, last


def forgetting(matrix: Matrix) -> float | None:
    drops = [max(earlier) - last for earlier, last in _old_tasks(matrix)]
    return fmean(drops) if drops else None


def backward_transfer(matrix: Matrix) -> float | None:
    changes = [last - earlier[0] for earlier, last in _old_tasks(matrix)]
    return fmean(changes) if changes else None


def calibration_error(confidences: Sequence[float], correct: Sequence[bool], bins: int = 15) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over bins of equal width."""
    gaps = [0.0] * bins
    for confidence, is_right in zip(confidences, correct, strict=True):
        gaps[min(int(confidence * bins), bins - 1)] += confidence - is_right
    return sum(map(abs, gaps)) / len(confidences)


class TrainedWith(TypedDict):
    """What a task's result depends on, apart from the data and the settings. None means unknown."""

    device: str | None
    precision: str | None
    workers: int | None
    revision: int


class KeptBytes(TypedDict):
    """What a method carries from task to task besides its network."""

    total: int
    images: int
    """The exemplars, at three bytes for each pixel of the network's input. For `joint`, all training images."""
    logits: int
    """Those stored with the exemplars, if the method reads them."""
    statistics: int
    """Class means, covariances, anchors, and any other buffers outside the backbone."""


class Published(TypedDict):
    final_accuracy: float
    average_accuracy: float | None
    source: str


@dataclass(frozen=True)
class Scores:
    """All that is known of a run after some task, apart from its weights."""

    matrix: Matrix = field(default_factory=list)
    task_il_matrix: Matrix = field(default_factory=list)
    class_accuracy: list[float | None] = field(default_factory=list)
    overall_accuracy: float = 0
    """Over all scored images, so that larger tasks count for more."""
    task_sizes: list[int] = field(default_factory=list)
    parameters: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """For each task: its steps, seconds, last loss and the method's diagnostics."""
    trained_with: list[TrainedWith] = field(default_factory=list)
    """For each task."""

    @property
    def tasks(self) -> int:
        return len(self.matrix)

    def summary(self) -> dict[str, Any]:
        return {
            "final_accuracy": final_accuracy(self.matrix),
            "average_accuracy": average_accuracy(self.matrix),
            "forgetting": forgetting(self.matrix),
            "backward_transfer": backward_transfer(self.matrix),
            **asdict(self),
        }


def mean_curve(figure: Callable[[Matrix], float | None], runs: list[Matrix]) -> list[float | None]:
    """The figure after each task, averaged over runs. A mean matrix would understate forgetting, as peaks differ."""
    after_each = ([figure(matrix[:task]) for matrix in runs] for task in range(1, len(runs[0]) + 1))
    defined = ([value for value in values if value is not None] for values in after_each)
    return [fmean(values) if values else None for values in defined]
