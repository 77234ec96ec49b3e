"""The settings that published protocols need."""

from pathlib import Path

import numpy as np
import pytest

import distcl
from distcl.methods.sampling import learning_rate
from distcl.metrics import weighted_average_accuracy
from distcl.store.state import State
from helpers import SMOKE, cli, experiment, experiments, learn_tasks, resolved, train_json, write_class_folders


@pytest.mark.parametrize("method", ["er", "derpp", "icarl"])
def test_a_memory_for_each_class_grows(method):
    case, state, sizes = experiment(method, memory__per_class=3, scenario__first_task=4, scenario__tasks=3), State(), []
    for task in (1, 2, 3):
        state = learn_tasks(case, task, state=state)
        sizes.append(len(state.memory))
    assert sizes == [12, 15, 18]
    assert method == "derpp" or np.bincount(case.stream.train_labels[state.memory.rows]).tolist() == [3] * 6


def test_a_memory_has_one_limit():
    outcome = cli("train", *SMOKE, "--set", "memory.per_class=3", "--set", "memory.size=30")
    assert (outcome.status, "one of memory.size and memory.per_class" in outcome.err) == (2, True)


def test_the_weighted_average_counts_each_class_once():
    # After each task: 80; (50·60 + 10·90) / 60 = 65; (50·40 + 10·50 + 10·100) / 70 = 50.
    assert weighted_average_accuracy([[80], [60, 90], [40, 50, 100]], [50, 10, 10]) == pytest.approx(65)
    result = train_json("--method", "er", "--set", "scenario.first_task=4", "--set", "scenario.tasks=2")
    (first,), (old, new) = result["matrix"]
    assert result["weighted_average_accuracy"] == pytest.approx((first + (4 * old + 2 * new) / 6) / 2)
    assert distcl.read("run").weighted_average_accuracy == result["weighted_average_accuracy"]


def test_a_test_set_from_the_training_images_is_seen_by_no_search():
    config = resolved("er", scenario__test_share=0.2, scenario__images_per_class=None)
    tested, searched = experiments().for_test(config).stream, experiments().for_search(config).stream
    for test, search in zip(tested.tasks, searched.tasks, strict=True):
        assert len(test.scored_rows) / len(test.train_rows) == pytest.approx(1 / 4, abs=0.01)
        assert set(test.scored_rows).isdisjoint({*test.train_rows, *search.train_rows, *search.scored_rows})


def test_a_head_with_spare_outputs_predicts_only_known_classes():
    result = train_json("--method", "er", "--set", "model.outputs=9")
    grown = train_json("--method", "er", out="grown")
    assert result["parameters"] - grown["parameters"] == 3 * 65
    (prediction,) = distcl.load("run").predict(list(Path(write_class_folders("photos", {"a": 1})).glob("a/*")))
    assert prediction.label in result["classes"]


def test_derpp_has_its_published_recipe():
    settings = resolved("derpp", "cifar100", "paper").settings
    rates = [learning_rate(settings.train, epoch) for epoch in (34, 35, 44, 45)]
    assert (rates, settings.method.alpha) == (pytest.approx([0.03, 0.006, 0.006, 0.0012]), 0.3)
