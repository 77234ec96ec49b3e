"""What a method freezes stays frozen: across phases, tasks and a resumed run."""

from pathlib import Path

import pytest
import torch

from distcl.store.state import State
from distcl.training.learn import Hooks, learn
from helpers import CPU, experiment, learn_tasks, same_state

STEM, LAST = "backbone.layers.0.0.weight", "backbone.layers.5.second.0.weight"
METHODS = """
import distcl

class Base(distcl.Method):
    def set_stem(self, trainable):
        self.backbone.layers[0].requires_grad_(trainable)

class AtTheStart(Base):
    def __init__(self, settings):
        super().__init__(settings)
        self.set_stem(False)

class WhenGrowing(Base):
    def grow(self, new_classes):
        self.set_stem(self.head is None)
        super().grow(new_classes)

class AfterTaskOne(Base):
    def consolidate(self, task):
        super().consolidate(task)
        if task.number == 1:
            self.set_stem(False)

class Thawing(AtTheStart):
    def consolidate(self, task):
        super().consolidate(task)
        if task.number == 2:
            self.set_stem(True)

class WithinTaskOne(Base):
    def __init__(self, settings):
        super().__init__(settings)
        self.register_buffer("steps", torch.zeros(()))

    def loss(self, task, batch):
        self.steps += 1
        if self.steps == 10:
            self.set_stem(False)
        return super().loss(task, batch)
"""


def case(name, **values):
    Path("freezing.py").write_text("import torch" + METHODS)
    return experiment(f"freezing.py:{name}", train__weight_decay=0.01, **values)


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("AtTheStart", [False, False]),
        ("WhenGrowing", [False, False]),
        ("AfterTaskOne", [False, False]),
        ("Thawing", [False, True]),
    ],
)
def test_a_frozen_layer_does_not_move_in_later_tasks(name, moves):
    states = [State()]
    for task in (1, 2, 3):
        learnt = learn_tasks(case(name), task, state=states[-1])
        states.append(State.from_bytes(learnt.to_bytes()))

    def moved(layer):
        return [not torch.equal(states[task].weights[layer], states[task + 1].weights[layer]) for task in (1, 2)]

    assert (moved(STEM), moved(LAST)) == (moves, [True, True])


def test_a_task_resumes_with_what_was_frozen_when_it_stopped():
    within, saved = case("WithinTaskOne", train__epochs=12, train__save_seconds=0), []
    unbroken = learn(
        State(), within.config, within.stream, CPU, Hooks(save=lambda state: saved.append(state.to_bytes()))
    )
    unfinished = State.from_bytes(saved[0])
    assert torch.equal(unfinished.weights[STEM], unbroken.weights[STEM])
    assert same_state(learn(State(), within.config, within.stream, CPU, Hooks(), unfinished), unbroken)
