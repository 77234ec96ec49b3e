import pytest

from distcl.metrics import Scores, forgetting, mean_curve
from helpers import experiment, learn_tasks


def test_two_tasks():
    summary = Scores([[90], [60, 80]]).summary()
    figures = [summary[name] for name in ("forgetting", "backward_transfer", "final_accuracy", "average_accuracy")]
    assert figures == [30, -30, 70, 80]


def test_forgetting_is_from_the_peak_and_backward_transfer_from_the_start():
    summary = Scores([[50], [70, 80], [40, 90, 60]]).summary()
    assert (summary["forgetting"], summary["backward_transfer"]) == ((30 - 10) / 2, (-10 + 10) / 2)


def test_one_task_has_no_forgetting():
    summary = Scores([[90]]).summary()
    assert (summary["forgetting"], summary["backward_transfer"], summary["average_accuracy"]) == (None, None, 90)


def test_unequal_tasks_are_each_scored_on_their_own_classes():
    unequal = experiment("er", scenario__first_task=4, scenario__tasks=3)
    scores = learn_tasks(unequal).scores
    counts = [int((unequal.stream.scored.labels == label).sum()) for label in range(6)]
    right = [count * accuracy for count, accuracy in zip(counts, scores.class_accuracy, strict=True)]
    assert scores.task_sizes == [4, 1, 1]
    assert scores.matrix[-1] == pytest.approx([sum(right[:4]) / sum(counts[:4]), *scores.class_accuracy[4:]])
    assert scores.overall_accuracy == pytest.approx(sum(right) / sum(counts))
    assert scores.task_il_matrix[-1][1:] == [100, 100]


def test_a_mean_curve_takes_each_runs_forgetting_from_its_own_peak():
    early, late = [[80], [40, 50], [20, 50, 50]], [[40], [80, 50], [20, 50, 50]]
    assert mean_curve(forgetting, [early, late]) == [None, 0, 30]
