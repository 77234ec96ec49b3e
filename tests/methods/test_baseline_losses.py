"""The defining step of each baseline that changes the loss or the weights, against plain NumPy."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import softmax

from distcl.checks.contract.two_workers import DoublePrecision
from distcl.methods.rm import cutmix_patch
from distcl.methods.task import Batch
from distcl.store.state import State
from distcl.training.learn import Hooks, begin_task, consolidate, fit
from formulas import LABELS, SLOTS, array, cross_entropy, divergence, sigmoid_losses, third_task
from helpers import CPU, experiment, learn_tasks


def loss_of(task, batch):
    return pytest.approx(task.method.loss(task, batch).item(), rel=1e-5)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_er_ace_keeps_absent_earlier_classes_out_of_the_new_images_softmax():
    task, batch, features, _ = third_task("er-ace", model__outputs=8, method__sum_losses=True)
    logits = 10 * unit(array(features)) @ unit(array(task.method.head.linear.weight)).T
    replay = cross_entropy(logits[4:], LABELS[4:])
    only_4 = replace(batch, labels=torch.tensor([4, 4, 4, 4, *LABELS[4:]]))
    only_5 = replace(batch, labels=torch.tensor([5, 5, 5, 5, *LABELS[4:]]))
    assert cross_entropy(logits[:4, 4:], [0] * 4) + replay == loss_of(task, only_4)
    assert cross_entropy(logits[:4, 5:], [0] * 4) + replay == loss_of(task, only_5)
    assert cross_entropy(logits[:4, 4:], LABELS[:4] - 4) + replay == loss_of(task, batch)


def test_online_er_passes_new_and_replayed_images_apart_and_sums_their_losses():
    case = experiment("er", method__separate_passes=True, method__sum_losses=True)
    task = begin_task(learn_tasks(case, 1), case.config, case.stream, CPU)
    batch = replace(task.batch(np.append(task.rows[:5], task.memory.rows[:3])), slots=torch.arange(3))
    network, images, labels = task.method.train(), batch.images(), batch.labels.numpy()
    expected = sum(cross_entropy(array(network(images[part])), labels[part]) for part in (slice(5), slice(5, 8)))
    assert expected == loss_of(task, batch)


def test_wa_distils_by_the_old_classes_share_and_then_aligns_the_weights():
    task, batch, features, teachers = third_task("wa", method__temperature=3)
    weights = array(task.method.head.weight).clip(min=0)
    logits, targets = array(features) @ weights.T, softmax(array(task.teacher.head(teachers)) / 3, 1)
    distillation = -(targets * np.log(softmax(logits[:, :4] / 3, 1))).sum(1).mean()
    assert cross_entropy(logits, LABELS) / 3 + 2 / 3 * distillation == loss_of(task, batch)
    task.method.consolidate(task)
    lengths = np.sqrt((weights**2).sum(1))
    expected = np.vstack([weights[:4], weights[4:] * lengths[:4].mean() / lengths[4:].mean()])
    assert array(task.method.head.weight) == pytest.approx(expected, rel=1e-5)


def test_fdr_penalises_the_distance_to_the_stored_probabilities():
    task, batch, features, _ = third_task("fdr", method__alpha=0.7)
    logits, stored = array(task.method.head(features)), array(task.memory.logits[SLOTS])
    then = [np.pad(softmax(row[:w]), (0, 6 - w)) for row, w in zip(stored, task.memory.widths[SLOTS], strict=True)]
    distance = np.sqrt(((softmax(logits[4:], 1) - then) ** 2).sum(1).mean())
    assert cross_entropy(logits[:4], LABELS[:4]) + 0.7 * distance == loss_of(task, batch)


def test_hal_penalises_what_a_step_would_do_to_the_anchors():
    case = experiment("hal", method__anchoring=3, method__anchor_steps=2, train__cpu_kernels=False)
    with DoublePrecision():
        task = begin_task(learn_tasks(case, 1), case.config, case.stream, CPU)
        batch, hal = task.batch(task.rows[::5]), task.method.train()
        stepped = copy.deepcopy(hal)
        plain = F.cross_entropy(stepped(batch.images()), batch.labels)
        before = array(stepped.eval()(hal.anchors[:2]))
        plain.backward()
        torch.optim.SGD(stepped.parameters(), case.config.settings.train.lr).step()
        change = ((array(stepped(hal.anchors[:2])) - before) ** 2).mean()
        assert 3 * change > 1e-3 * plain.item()
        assert plain.item() + 3 * change == loss_of(task, batch)


def test_hals_anchors_climb_towards_what_a_later_network_would_forget():
    case = experiment("hal", method__embedding=0, method__anchor_steps=10)
    task = begin_task(State(), case.config, case.stream, CPU)
    fit(task, task.main_phase(), Hooks())
    hal, start = task.method, task.method.anchors.clone()
    task.choose_exemplars()
    future = hal._tuned_on_memory(task)
    hal.consolidate(task)

    def forgetting(anchors):
        return cross_entropy(array(future(anchors)), [0, 1]) - cross_entropy(array(hal.eval()(anchors)), [0, 1])

    assert forgetting(hal.anchors) > forgetting(start)


def test_erts_rate_decays_over_the_whole_run_and_its_correction_moves_only_the_newest_logits():
    task, _, features, _ = third_task("ert", method__decay=0.9)
    phase, ert = task.main_phase(), task.method
    assert [phase.lr(0), phase.lr(phase.steps)] == pytest.approx([0.1 * 0.9**4, 0.1 * 0.9**6])
    fit(task, phase, Hooks())
    consolidate(task, Hooks())
    logits = array(ert.head(features))
    fit(task, ert.closing_phase(task), Hooks())
    scale, shift = array(ert.correction)
    assert abs(shift) > 1e-3
    assert array(ert.classify(features)) == pytest.approx(np.c_[logits[:, :4], scale * logits[:, 4:] + shift], abs=1e-5)


def test_rm_weighs_the_two_labels_by_the_patchs_area(monkeypatch):
    task, *_ = third_task("rm")
    images = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    # A quarter of the area, centred on the left edge, so that half of it is cut off. The two images swap.
    monkeypatch.setattr(task, "uniform", lambda count: torch.tensor([0.2, 0.25, 0.5, 0, 0.9, 0.1]))
    mixed, nothing = images.clone(), torch.zeros(0, dtype=torch.int64)
    mixed[:, :, 4:12, :4] = images.flip(0)[:, :, 4:12, :4]
    logits = array(task.method.eval()(mixed))
    expected = 7 / 8 * cross_entropy(logits, [4, 1]) + 1 / 8 * cross_entropy(logits, [1, 4])
    assert expected == loss_of(task, Batch(torch.tensor([4, 1]), nothing, nothing, None, lambda: images))
    assert not cutmix_patch(16, torch.tensor([0.6, 0.25, 0.5, 0.5]), chance=0.5).any()


def test_dytox_adds_distillation_and_divergence():
    task, batch, features, teachers = third_task("dytox", method__divergence=0.3)
    dytox, parts = task.method, features.split(16, 1)
    logits = np.hstack([array(head(part)) for head, part in zip(dytox.head, parts, strict=True)])
    targets = array(task.teacher.head(teachers))
    distillation = np.mean([divergence(*pair) for pair in zip(targets, logits[:, :4], strict=True)]) / 4
    new_or_old = cross_entropy(array(dytox.divergence(parts[2])), [1, 2, 1, 2, 0, 0, 0, 0])
    expected = sigmoid_losses(logits, np.eye(6)[LABELS]).mean() / 3 + 2 / 3 * distillation + 0.3 * new_or_old
    assert expected == loss_of(task, batch)


def test_dytoxs_tasks_read_the_patches_as_if_each_were_alone():
    task, *_ = third_task("dytox")
    block, generator = task.method.backbone.tab, torch.Generator().manual_seed(0)
    tokens, patches = torch.randn(1, 3, 16, generator=generator), torch.randn(1, 9, 16, generator=generator)
    for number in range(3):
        token = tokens[0, number : number + 1]
        normed = block.norm(torch.cat([token, patches[0]]))
        query, key, value = (array(each(normed)).reshape(10, 4, 4) for each in (block.query, block.key, block.value))
        heads = [softmax(key[:, head] @ query[0, head] / 2) @ value[:, head] for head in range(4)]
        attended = token + block.output(torch.tensor(np.concatenate(heads)).float())
        assert array(block(tokens, patches))[0, number] == pytest.approx(
            array(attended + block.mlp(attended))[0], abs=1e-5
        )


def test_dynamic_er_adds_an_auxiliary_head_on_the_newest_network():
    task, batch, features, _ = third_task("dynamic-er", method__auxiliary=0.6)
    logits = array(features) @ array(task.method.head.weight).T
    auxiliary = array(task.method.auxiliary(features.chunk(3, 1)[2]))
    assert cross_entropy(logits, LABELS) + 0.6 * cross_entropy(auxiliary, [1, 2, 1, 2, 0, 0, 0, 0]) == loss_of(
        task, batch
    )


def test_dynamic_er_never_changes_an_earlier_tasks_network():
    case = experiment("dynamic-er")
    first = learn_tasks(case, 1)
    kept = {name: each.clone() for name, each in first.weights.items() if name.startswith("backbone")}
    last = learn_tasks(case, state=first).weights
    assert all(torch.equal(last[name], each) for name, each in kept.items())
    assert not any(torch.equal(last[name.replace("networks.0", "networks.2")], each) for name, each in kept.items())
