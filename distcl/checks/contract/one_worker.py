"""The checks that need one process. Each raises `BreachError` if the method fails it."""

from contextlib import suppress

from distcl.checks.contract.subject import ONE_WORKER, Subject, difference, learn_tasks, require
from distcl.config.keys import Values
from distcl.errors import InputError
from distcl.store.state import State, place
from distcl.training.evaluation import evaluate
from distcl.training.learn import STEPS_PER_LOSS_READ, Hooks, learn

LEAST_GAIN = 15
"""Points above guessing. It is low, since a method may rightly trade a new task for the old ones."""


def learns(subject: Subject) -> None:
    """It learns to tell four digits apart, and then three more."""
    scenario: Values = {"scenario.classes": 7, "scenario.first_task": 4, "scenario.tasks": 2}
    scores = learn_tasks(subject.experiment(scenario | {"preset": "small", "train.epochs": 6}), 2)[-1].scores
    for task, (row, size) in enumerate(zip(scores.task_il_matrix, scores.task_sizes, strict=True), 1):
        right = row[-1] or 0
        require(right > 100 / size + LEAST_GAIN, f"It tells task {task}'s digits apart in {right:.0f}% of images.")


def follows_its_seed(subject: Subject) -> None:
    """One seed gives one result, and another seed another."""
    first, again, other = (learn_tasks(subject.experiment({"seed": seed}), 2)[-1] for seed in (3, 3, 4))
    found = difference(first, again)
    require(not found, f"Two runs with one seed differ in {found}. Take random numbers from task.generator.")
    require(difference(first, other), "Two seeds give the same result.")


def carries_its_state(subject: Subject) -> None:
    """A stored state has all that the next task and a prediction need."""
    case, notes = subject.experiment(), list[str]()
    last = _stored(learn_tasks(case, 3, hooks=Hooks(note=notes.append))[-1])
    require(not notes, " ".join(dict.fromkeys(notes)))
    again = evaluate(place(last.restore(case.config), ONE_WORKER.device), case.stream, 3, ONE_WORKER)
    require(again.class_il == last.scores.matrix[-1], "Opened from its file, it predicts differently.")


def resumes_within_a_task(subject: Subject) -> None:
    """Stopped in the middle of a task, it goes on to the same result."""
    values: Values = {"train.save_seconds": 0, "train.min_steps": STEPS_PER_LOSS_READ + 3, "train.lr": 0.01}
    case, saved = subject.experiment(values | {"train.momentum": 0.5}), list[State]()
    if case.config.method.closed_form:  # it has no steps to be stopped between
        return
    first = learn_tasks(case, 1)[-1]
    unbroken = learn(first, case.config, case.stream, ONE_WORKER, Hooks(save=lambda each: saved.append(_stored(each))))
    require(saved, "Its main phase ignores train.min_steps, and is too short to be stopped.")
    found = difference(learn(_stored(first), case.config, case.stream, ONE_WORKER, Hooks(), saved[0]), unbroken)
    require(not found, f"Resumed, it differs in {found}. Keep what steps change in buffers or in the memory.")


def keeps_its_budget(subject: Subject) -> None:
    """Under every policy that it accepts, it fills its memory and no more, from training images alone."""
    limits: list[Values] = [{"memory.size": 13}, {"memory.size": None, "memory.per_class": 2}]
    policies = ("confidence", "herding", "random", "reservoir")
    limits += [{"memory.size": 13, "memory.policy": policy} for policy in policies]
    for values in limits:
        case = None
        with suppress(InputError):  # a method may refuse a policy
            case = subject.experiment(values)
        if case is None:
            continue
        # The loop itself refuses a memory that is too large, or that has held-out images.
        for state in learn_tasks(case, 2)[1:]:
            rows, classes = state.memory.rows, sum(state.scores.task_sizes)
            least = case.config.settings.memory.capacity(classes) // classes * classes * case.config.method.keeps_memory
            require(len(set(rows)) == len(rows), f"With {values} it keeps an image twice.")
            require(len(rows) >= least, f"With {values} it keeps only {len(rows)} exemplars.")


def _stored(state: State) -> State:
    return State.from_bytes(state.to_bytes())
