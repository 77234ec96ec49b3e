"""A made-up batch, and the papers' common formulas in plain NumPy."""

import numpy as np
import torch
from scipy.special import expit, log_softmax, softmax

from distcl.methods.task import Batch
from distcl.training.learn import begin_task
from helpers import CPU, experiment, learn_tasks

LABELS = np.array([4, 5, 4, 5, 0, 3, 1, 2])
SLOTS = np.array([0, 17, 6, 12])


def third_task(method, **values):
    """Four old classes and two new ones, with made-up features in place of the backbones'."""
    case = experiment(method, **values)
    task = begin_task(learn_tasks(case, 2), case.config, case.stream, CPU)
    own, teachers = torch.randn(2, 8, task.method.backbone.width, generator=torch.Generator().manual_seed(0))
    slots = torch.tensor(SLOTS if task.method.replay_size() or method == "derpp" else SLOTS[:0])
    teachers = teachers[:, : task.teacher.backbone.width] if task.teacher else teachers

    def features(network, part=slice(None)):
        return (own if network is task.method.backbone else teachers)[part]

    batch = Batch(torch.tensor(LABELS), slots, slots[:0], features, images=None)
    return task, batch, own, teachers


def array(tensor):
    return tensor.detach().double().numpy()


def cross_entropy(logits, labels):
    return np.mean([-log_softmax(row)[label] for row, label in zip(logits, labels, strict=True)])


def divergence(target, current):
    return (softmax(target) * (log_softmax(target) - log_softmax(current))).sum()


def sigmoid_losses(logits, targets):
    return -(targets * np.log(expit(logits)) + (1 - targets) * np.log(expit(-logits)))
