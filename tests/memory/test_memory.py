import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distcl.costs.dry_run import steps_by_task
from distcl.experiment.experiment import Experiments
from distcl.memory.policies import Reservoir, by_herding, by_merit, log_odds
from helpers import experiment, learn_tasks, resolved, write_class_folders


def test_ties_go_to_the_lowest_sample_id():
    ids = np.array([30, 10, 20, 40])
    assert ids[by_merit(np.array([1.0, 1, 1, 2]), ids, 3)].tolist() == [40, 10, 20]
    assert ids[by_herding(np.ones((4, 2)), ids, 3)].tolist() == [10, 20, 30]


def test_log_odds_separate_what_probabilities_round_together():
    logits = torch.tensor([[40.0, 0], [50, 0]])
    assert logits.softmax(1)[:, 0].tolist() == [1, 1]
    assert log_odds(logits, torch.tensor([0, 0])).tolist() == [40, 50]


def test_herding_starts_nearest_the_mean_and_then_balances():
    angles = np.radians([-60, 10, 50, 5])
    order = by_herding(np.stack([np.cos(angles), np.sin(angles)], 1) * [[1], [9], [1], [1]], np.arange(4), 4)
    assert order.tolist()[:2] == [3, 0]
    assert sorted(order) == [0, 1, 2, 3]


@given(st.integers(0, 12), st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=8), max_size=12))
def test_a_reservoir_keeps_its_budget_holds_no_image_twice_and_says_where_each_went(size, batches):
    reservoir, rng, written = Reservoir(size, np.zeros(0, int), 0), np.random.default_rng(0), {}
    for batch in batches:
        slots = reservoir.offer(np.array(batch), rng)
        assert len(set(slots[slots < size])) == (slots < size).sum()
        written |= dict(zip(slots.tolist(), batch, strict=True))
        assert len(set(reservoir.rows)) == len(reservoir.rows) <= size
        assert reservoir.rows.tolist() == [written[slot] for slot in range(len(reservoir.rows))]


def test_a_reservoir_samples_the_stream_uniformly():
    reservoir = Reservoir(1000, np.zeros(0, int), 0)
    for step, batch in enumerate(np.arange(10_000).reshape(-1, 50)):
        reservoir.offer(batch, np.random.default_rng(step))
    assert abs(np.bincount(reservoir.rows // 2500) - 250).max() < 45


@pytest.mark.parametrize("policy", ["confidence", "herding", "random"])
def test_uneven_classes_fit_a_large_memory_without_duplicates(policy):
    write_class_folders("photos/train", {"a": 1, "b": 3, "c": 50})
    write_class_folders("photos/test", {"a": 1, "b": 1, "c": 1}, seed=1)
    values = {"memory__size": 2000, "memory__policy": policy, "scenario__images_per_class": None, "scenario__tasks": 3}
    state = learn_tasks(Experiments().for_test(resolved("lvt", "photos", **values)))
    assert sorted(state.memory.rows) == list(range(54))


def test_old_classes_keep_their_best_exemplars_and_their_first_logits():
    lvt = experiment(memory__size=12)
    first = learn_tasks(lvt, 1)
    second = learn_tasks(lvt, 2, state=first)
    kept = [0, 1, 2, 6, 7, 8]
    assert second.memory.rows[:6].tolist() == first.memory.rows[kept].tolist()
    assert torch.equal(second.memory.logits[:6, :2], first.memory.logits[kept])
    assert second.memory.widths.tolist() == [2] * 6 + [4] * 6


@pytest.mark.parametrize("method", ["lvt", "dkt", "er", "derpp"])
def test_memory_0_trains_without_replay(method):
    state = learn_tasks(experiment(method, memory__size=0))
    assert (len(state.memory), state.scores.tasks) == (0, 3)


def test_a_task_of_10_images_takes_one_step_an_epoch_whatever_the_memory():
    tiny = experiment(memory__size=1000, scenario__images_per_class=5, train__epochs=3)
    assert [task["steps"] for task in learn_tasks(tiny).scores.history] == list(steps_by_task(tiny)) == [3, 3, 3]
