"""Stricter forms of the contract's checks, for the first methods. tests/contract runs the suite on all."""

import numpy as np
import pytest

from distcl.config.validation import fields_by_key
from distcl.experiment.experiment import Experiment
from distcl.experiment.resolved_config import as_layer
from distcl.store.state import State, place
from distcl.training.evaluation import evaluate
from distcl.training.learn import Hooks, begin_task, learn
from helpers import CPU, EXAMPLE_METHOD, FIRST_METHODS, experiment, experiments, learn_tasks, resolved, same_state

pytestmark = pytest.mark.parametrize("method", [*FIRST_METHODS, "lvt-plus", pytest.param(EXAMPLE_METHOD, id="example")])
CHOICES = {
    "method.separation_norm": ("batch", "pairs"),
    "method.finetune_pass": ("ordered", "shuffled"),
    "method.importance": ("abs_of_mean", "mean_of_abs"),
    "method.distil_from": ("teacher", "stored_logits"),
    "method.readout": ("discriminant", "head"),
    "memory.policy": ("herding", "random"),
    "memory.per_class": (2,),
}


def stored(state):
    return State.from_bytes(state.to_bytes())


def test_it_learns_and_replay_remembers(method):
    case = experiment(method, "digits", "small", scenario__classes=4, train__epochs=6)
    scores = learn_tasks(case).scores
    assert scores.matrix[0][0] > 90
    assert scores.task_il_matrix[1][1] > 85
    assert scores.matrix[1][0] < 20 if method == "finetune" else scores.matrix[1][0] > 70


def test_one_seed_gives_one_result_and_another_another(method):
    first, again, other = (learn_tasks(experiment(method, seed=seed)) for seed in (3, 3, 4))
    assert same_state(first, again)
    assert not same_state(first, other)


def test_it_resumes_exactly_between_tasks_and_within_one(method):
    values = {"train__save_seconds": 0, "train__epochs": 14, "train__momentum": 0.5, "train__lr": 0.01}
    case = experiment(method, **values, **({"model__dropout": 0.2} if method == "lvt" else {}))
    first, saved = learn_tasks(case, 1), []
    hooks = Hooks(save=lambda state: saved.append(state.to_bytes()))
    unbroken = learn(first, case.config, case.stream, CPU, hooks)
    unfinished = State.from_bytes(saved[0])
    assert unfinished.step == 25
    assert same_state(learn(stored(first), case.config, case.stream, CPU, Hooks(), unfinished), unbroken)


@pytest.mark.parametrize("policy", [None, "confidence", "herding", "random"])
def test_it_keeps_its_memory_budget(method, policy):
    case = experiment(method, memory__size=13, **({"memory__policy": policy} if policy else {}))
    state = State()
    for task in (1, 2, 3):
        state = learn_tasks(case, task, state=state)
        rows = state.memory.rows
        assert len(set(rows)) == len(rows) == len(state.memory.logits)
        assert 12 <= len(rows) <= 13 if case.config.method.keeps_memory else len(rows) == 0


def test_held_out_images_enter_no_batch_and_no_memory(method):
    case = experiments().for_search(resolved(method))
    held_out = set(np.concatenate([task.scored_rows for task in case.stream.tasks]))
    state = State()
    for number in (1, 2, 3):
        task = begin_task(state, case.config, case.stream, CPU)
        drawn = {row for draw in task.method.main_phase(task).draws for row in draw.rows}
        state = learn_tasks(case, number, state=state)
        assert drawn
        assert held_out.isdisjoint(drawn | set(state.memory.rows))
    again = evaluate(place(stored(state).restore(case.config), CPU.device), case.stream, 3, CPU)
    assert again.class_il == state.scores.matrix[-1]


def changed_value(key, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1 if isinstance(value, int) else value * 0.5 + 0.01
    return next(choice for choice in CHOICES[key] if choice != value)


def variants(method):
    """The defaults, and the settings under which others fall idle."""
    special = {
        "lvt": ["method.beta", "method.r0", "method.accumulation_head", "model.inter_task_attention", "memory.size"],
        "lvt-plus": ["method.beta", "memory.size"],
        "dkt": ["method.distillation", "method.separation", "method.finetune_epochs"],
    }
    base = resolved(method)
    yield base
    yield from (base.changed(as_layer({key: "0"}, "test")) for key in special.get(method, []))
    if method == "derpp":
        yield base.changed(as_layer({"memory.policy": "random"}, "test"))


def test_settings_that_it_declares_idle_change_nothing(method):
    """A wrong declaration would let trials share a state that they should not."""
    checked = 0
    for base in variants(method):
        case = experiments().for_test(base)
        states = [State()]
        for task in (1, 2, 3):
            states.append(learn_tasks(case, task, state=states[-1]))
            own = [key for key in fields_by_key(type(base.settings)) if key.startswith(("method.", "memory."))]
            for key in set(own) - case.acting_settings(task).keys() - {"method.name", "method.injection_head"}:
                other = Experiment(
                    base.changed(as_layer({key: changed_value(key, base.values[key])}, "test")), case.stream
                )
                if other.keys[task - 1] == case.keys[task - 1]:
                    assert same_state(learn_tasks(other, task), states[task]), f"{key} acts in task {task}"
                    checked += 1
    assert checked or method == EXAMPLE_METHOD
