"""The methods that choose exemplars by a rule of their own, against figures worked out by hand."""

from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from distcl.methods.ert import eviction_chances
from distcl.methods.gss import slot_to_replace
from distcl.methods.rm import evenly_spaced, uncertainty
from distcl.methods.task import BatchIndices
from distcl.store.state import State
from distcl.training.learn import begin_task
from helpers import CPU, experiment, learn_tasks


def test_gss_scores_an_image_by_its_gradients_highest_cosine_with_the_memorys():
    case = experiment("gss", method__group_size=1)
    task = begin_task(State(), case.config, case.stream, CPU)
    kept, new = task.rows[[0, 1, -1]], task.rows[[5, -5]]
    task.keep(kept)
    task.method.after_step(task, 0, BatchIndices(new))

    def direction(row):
        batch = task.batch(np.array([row]))
        loss = F.cross_entropy(task.method.eval()(batch.images()), batch.labels)
        gradient = np.concatenate([each.flatten() for each in torch.autograd.grad(loss, task.method.parameters())])
        return gradient / np.linalg.norm(gradient)

    expected = {row: 1 + max(direction(row) @ direction(other) for other in kept) for row in new}
    assert dict(zip(task.memory.rows[3:], task.memory.scores[3:], strict=True)) == pytest.approx(expected, abs=1e-4)


def test_gss_replaces_redundant_exemplars_at_the_papers_odds():
    rng, scores = np.random.default_rng(0), np.array([1.5, 0.5])
    counts = Counter(slot_to_replace(scores, 0.5, rng) for _ in range(4000))
    # Slot i is tried with chance C_i / ΣC, and replaced with chance C_i / (C_i + c).
    assert [counts[slot] / 4000 for slot in (0, 1)] == pytest.approx([3 / 4 * 3 / 4, 1 / 4 * 1 / 2], abs=0.02)
    assert {slot_to_replace(scores, 1.1, rng) for _ in range(50)} == {None}


def test_ert_evicts_from_crowded_classes_and_those_with_low_losses():
    # Crowding is 3, 3, 3, 1. The losses, scaled to the same sum, are 0, 2, 4, 4. That leaves 3, 1, −1, −3.
    chances = eviction_chances(np.array([7, 7, 7, 2]), np.array([0.0, 1, 2, 2]))
    assert chances == pytest.approx(np.array([6, 4, 2, 0]) / 12, abs=1e-9)


def test_rm_spaces_its_exemplars_evenly_from_sure_to_unsure():
    assert uncertainty(np.array([[3, 3, 3, 3], [3, 1, 3, 3], [0, 1, 0, 1], [0, 1, 2, 3]])).tolist() == [
        0,
        0.25,
        0.5,
        0.75,
    ]
    assert evenly_spaced(np.array([0.5, 0.1, 0.9, 0.0, 0.7, 0.3]), 3).tolist() == [3, 5, 4]
    case = experiment("rm", memory__size=18)
    assert np.bincount(case.stream.train_labels[learn_tasks(case).memory.rows]).tolist() == [3] * 6
