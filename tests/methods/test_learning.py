"""What the built-in methods must do beyond the contract, which tests/checks holds them to."""

import numpy as np
import pytest

from distcl.store.state import State
from distcl.training.learn import begin_task
from helpers import CPU, EXAMPLE_METHOD, experiment, experiments, learn_tasks, resolved


def methods(quick, slow=(), exhaustive=()):
    marked = [pytest.param(each, marks=pytest.mark.slow) for each in slow]
    marked += [pytest.param(each, marks=pytest.mark.exhaustive) for each in exhaustive]
    return pytest.mark.parametrize("method", [*quick, *marked], ids=lambda name: name.rpartition("/")[2])


@methods(["er"], ["finetune", "lvt", "lvt-plus", "dkt"], ["derpp", "icarl", "joint", EXAMPLE_METHOD])
def test_it_learns_and_replay_remembers(method):
    scores = learn_tasks(experiment(method, "digits", "small", scenario__classes=4, train__epochs=6)).scores
    assert scores.matrix[0][0] > 90
    assert scores.task_il_matrix[1][1] > 85
    assert scores.matrix[1][0] < 20 if method == "finetune" else scores.matrix[1][0] > 70


@methods(["derpp", "icarl", "joint"], ["lvt", "lvt-plus", "dkt", "er", "finetune"])
def test_it_trains_on_no_held_out_image_and_stores_logits_for_each_exemplar(method):
    case, state = experiments().for_search(resolved(method, memory__size=13)), State()
    held_out = set(np.concatenate([task.scored_rows for task in case.stream.tasks]))
    for number in (1, 2, 3):
        task = begin_task(state, case.config, case.stream, CPU)
        drawn = {row for draw in task.method.main_phase(task).draws for row in draw.rows}
        state = learn_tasks(case, number, state=state)
        rows = state.memory.rows
        assert drawn
        assert held_out.isdisjoint(drawn | set(rows))
        assert len(set(rows)) == len(rows) == len(state.memory.logits)
        assert len(rows) in ((12, 13) if case.config.method.keeps_memory else (0,))
