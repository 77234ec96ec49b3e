"""What every method must do. Two workers are in test_workers.py and test_ray.py."""

import numpy as np
import pytest

from distcl.config.validation import fields_by_key
from distcl.methods.recipe import as_layer
from distcl.methods.registry import BUILT_IN
from distcl.training.course import Course
from distcl.training.evaluation import evaluate
from distcl.training.learn import Hooks, begin_task, learn
from distcl.training.state import State, place
from helpers import CPU, EXAMPLE_METHOD, course, courses, learn_tasks, recipe, same_state

pytestmark = pytest.mark.parametrize("method", [*BUILT_IN, pytest.param(EXAMPLE_METHOD, id="example")])
OTHER_CHOICES = {"method.separation_norm": "batch", "method.finetune_pass": "ordered"}


def stored(state):
    return State.from_bytes(state.to_bytes(), "a test")


def test_it_learns_and_rehearsal_remembers(method):
    lesson = course(method, "digits", "small", scenario__classes=4, train__epochs=6)
    scores = learn_tasks(lesson).scores
    assert scores.matrix[0][0] > 90
    assert scores.task_il_matrix[1][1] > 85
    assert scores.matrix[1][0] < 20 if method == "finetune" else scores.matrix[1][0] > 70


def test_one_seed_gives_one_result_and_another_another(method):
    first, again, other = (learn_tasks(course(method, seed=seed)) for seed in (3, 3, 4))
    assert same_state(first, again)
    assert not same_state(first, other)


def test_it_resumes_exactly_between_tasks_and_within_one(method):
    values = {"train__save_seconds": 0, "train__epochs": 14, "train__momentum": 0.5, "train__lr": 0.01}
    lesson = course(method, **values, **({"model__dropout": 0.2} if method == "lvt" else {}))
    first, saved = learn_tasks(lesson, 1), []
    hooks = Hooks(save=lambda state: saved.append(state.to_bytes()))
    unbroken = learn(first, lesson.recipe, lesson.stream, CPU, hooks)
    unfinished = State.from_bytes(saved[0], "a test")
    assert unfinished.step == 25
    assert same_state(learn(stored(first), lesson.recipe, lesson.stream, CPU, Hooks(), unfinished), unbroken)


@pytest.mark.parametrize("policy", [None, "confidence", "herding", "random"])
def test_it_keeps_its_memory_budget(method, policy):
    lesson = course(method, memory__size=13, **({"memory__policy": policy} if policy else {}))
    state = State()
    for task in (1, 2, 3):
        state = learn_tasks(lesson, task, state=state)
        rows = state.memory.rows
        assert len(set(rows)) == len(rows) == len(state.memory.logits)
        assert 12 <= len(rows) <= 13 if lesson.recipe.method.keeps_memory else len(rows) == 0


def test_held_out_images_enter_no_batch_and_no_memory(method):
    lesson = courses().for_search(recipe(method))
    held_out = set(np.concatenate([task.scored_rows for task in lesson.stream.tasks]))
    state = State()
    for number in (1, 2, 3):
        task = begin_task(state, lesson.recipe, lesson.stream, CPU)
        drawn = {row for draw in task.method.main_phase(task).draws for row in draw.rows}
        state = learn_tasks(lesson, number, state=state)
        assert drawn
        assert held_out.isdisjoint(drawn | set(state.memory.rows))
    again = evaluate(place(stored(state).restore(lesson.recipe), CPU.device), lesson.stream, 3, CPU)
    assert again.class_il == state.scores.matrix[-1]


def changed_value(key, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1 if isinstance(value, int) else value * 0.5 + 0.01
    return (OTHER_CHOICES | {"memory.policy": "herding", "method.importance": "abs_of_mean"})[key]


def variants(method):
    """The defaults, and the settings under which others fall idle."""
    special = {
        "lvt": ["method.beta", "method.r0", "method.accumulation_head", "model.inter_task_attention", "memory.size"],
        "dkt": ["method.distillation", "method.separation", "method.finetune_epochs"],
    }
    base = recipe(method)
    yield base
    yield from (base.changed(as_layer({key: "0"}, "test")) for key in special.get(method, []))
    if method == "derpp":
        yield base.changed(as_layer({"memory.policy": "random"}, "test"))


def test_settings_that_it_declares_idle_change_nothing(method):
    """A wrong declaration would let trials share a state that they should not."""
    checked = 0
    for base in variants(method):
        lesson = courses().for_test(base)
        states = [State()]
        for task in (1, 2, 3):
            states.append(learn_tasks(lesson, task, state=states[-1]))
            own = [key for key in fields_by_key(type(base.settings)) if key.startswith(("method.", "memory."))]
            for key in set(own) - lesson.acting_settings(task).keys() - {"method.name", "method.injection_head"}:
                other = Course(
                    base.changed(as_layer({key: changed_value(key, base.values[key])}, "test")), lesson.stream
                )
                if other.keys[task - 1] == lesson.keys[task - 1]:
                    assert same_state(learn_tasks(other, task), states[task]), f"{key} acts in task {task}"
                    checked += 1
    assert checked or method == EXAMPLE_METHOD
