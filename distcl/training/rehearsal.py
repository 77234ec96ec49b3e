"""A course's tasks as the loop would see them, without training: for counting and timing steps."""

from collections.abc import Iterator

import numpy as np
import torch

from distcl.memory.store import Memory
from distcl.training.collectives import Group
from distcl.training.course import Course
from distcl.training.learn import begin_task
from distcl.training.metrics import Scores
from distcl.training.state import State
from distcl.training.task_context import TaskContext


def stand_in_memory(course: Course, tasks: int) -> Memory:
    """As many exemplars as the memory would hold after `tasks` tasks."""
    if tasks == 0 or not course.recipe.method.keeps_memory:
        return Memory()
    seen, size = course.stream.tasks[:tasks], course.recipe.settings.memory.size
    rows, classes = np.concatenate([task.train_rows for task in seen]), seen[-1].classes.stop
    memory = Memory(rows, torch.zeros(len(rows), classes), torch.full((len(rows),), classes))
    return memory.cut(course.stream.train_labels, size // classes)


def rehearsed_task(course: Course, number: int, group: Group) -> TaskContext:
    sizes = [len(task.classes) for task in course.stream.tasks[: number - 1]]
    previous = State(memory=stand_in_memory(course, number - 1), scores=Scores([[0]] * len(sizes), task_sizes=sizes))
    return begin_task(previous, course.recipe, course.stream, group)


def steps_by_task(course: Course) -> Iterator[int]:
    method, group = course.recipe.method(course.recipe.settings), Group(torch.device("cpu"))
    for number, data in enumerate(course.stream.tasks, 1):
        method.grow(len(data.classes))
        if number <= len(course.inherited):
            yield 0
            continue
        task = TaskContext(number, method, None, stand_in_memory(course, number - 1), course.stream, group)
        steps = method.main_phase(task).steps
        task.memory = stand_in_memory(course, number)
        closing = method.closing_phase(task)
        yield steps + (closing.steps if closing else 0)
