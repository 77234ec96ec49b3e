"""Learns one task: state(t) = learn(state(t − 1), task t)."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from distcl.data.stream import Stream
from distcl.distributed.collectives import Group
from distcl.errors import DivergedError
from distcl.hashing import derive_seed
from distcl.methods.freezing import freeze_exactly, frozen_names
from distcl.methods.resolved_config import ResolvedConfig
from distcl.methods.task import Phase
from distcl.metrics import Progress, Scores, TrainedWith
from distcl.store.state import State, place
from distcl.training.evaluation import evaluate
from distcl.training.feed import feed, feed_features
from distcl.training.forward import uses_bf16
from distcl.training.step import Stepper
from distcl.training.task_context import TaskContext

STEPS_PER_LOSS_READ = 25
"""The host reads the loss once in this many steps, so that it can run ahead of a GPU."""


@dataclass(frozen=True)
class Hooks:
    report: Callable[[Progress], None] = lambda progress: None
    save: Callable[[State], None] = lambda state: None
    """Stores an unfinished task."""


def learn(
    previous: State,
    config: ResolvedConfig,
    stream: Stream,
    group: Group,
    hooks: Hooks,
    unfinished: State | None = None,
) -> State:
    started = time.perf_counter() - (unfinished.scores.history[0]["seconds"] if unfinished else 0)
    conditions = trained_with(config, group.device, group.size)

    def save(state: State) -> None:
        history = [{"seconds": time.perf_counter() - started}]
        hooks.save(replace(state, scores=Scores(history=history, trained_with=[conditions])))

    task = begin_task(previous, config, stream, group)
    method = task.method
    main = method.main_phase(task)
    losses = fit(task, main, Hooks(hooks.report, save), unfinished)
    method.consolidate(task)
    task.check_memories_agree()
    if closing := method.closing_phase(task):
        fit(task, closing, Hooks())  # it is short, so its progress is not stored
    result, before = evaluate(method, stream, task.number, group), previous.scores
    steps = main.steps + (closing.steps if closing else 0)
    record = {"steps": steps, "seconds": time.perf_counter() - started, **losses, **task.diagnostics}
    scores = Scores(
        [*before.matrix, result.class_il],
        [*before.task_il_matrix, result.task_il],
        result.by_class,
        result.overall,
        [*before.task_sizes, len(task.classes)],
        sum(parameter.numel() for parameter in method.parameters()),
        [*before.history, record],
        [*before.trained_with, conditions],
    )
    return State(method.state_dict(), task.memory, scores, frozen=frozen_names(method))


def trained_with(config: ResolvedConfig, device: torch.device, workers: int) -> TrainedWith:
    precision = "bf16" if uses_bf16(config.settings, device) else "fp32"
    return TrainedWith(device=device.type, precision=precision, workers=workers, revision=config.revision)


def begin_task(previous: State, config: ResolvedConfig, stream: Stream, group: Group) -> TaskContext:
    number, seed = previous.scores.tasks + 1, config.settings.seed
    seed_torch(group.device, seed, "backbone")
    method = previous.restore(config)
    if number == 1:
        method.backbone.load_initial_weights()
    teacher = None
    if method.needs_teacher and number > 1:
        teacher = place(copy.deepcopy(method), group.device).eval().requires_grad_(False)
    seed_torch(group.device, seed, number, "grow")
    method.grow(len(stream.tasks[number - 1].classes))
    return TaskContext(number, place(method, group.device), teacher, previous.memory, stream, group)


def fit(task: TaskContext, phase: Phase, hooks: Hooks, unfinished: State | None = None) -> dict[str, float]:
    """Runs a phase, and returns the mean of the loss and of each of its terms over the last steps."""
    settings, group = task.settings, task.group
    stepper = Stepper(task.method, phase, task, group)
    first_step = unfinished.step if unfinished else 0
    if unfinished:
        task.method.load_state_dict(unfinished.weights)
        task.memory.logits.copy_(unfinished.memory.logits)
        task.memory.widths.copy_(unfinished.memory.widths)
        stepper.optimizer.load(unfinished.optimizer)
        if unfinished.frozen is not None:
            freeze_exactly(task.method, unfinished.frozen)
    if task.method.backbone.frozen:
        batches = feed_features(phase.draws, first_step, task.features, task.labels)
    else:
        choices = partial(task.generator, phase.name)
        batches = feed(phase.draws, first_step, lambda step: choices(step, "augment"), task.stream, settings, group)
    losses, mean_loss, saved = [], math.nan, time.monotonic()
    terms: dict[str, torch.Tensor] = {}
    last_steps = range((phase.steps - 1) // STEPS_PER_LOSS_READ * STEPS_PER_LOSS_READ, phase.steps)
    for step, inputs in enumerate(batches, first_step):
        seed_torch(group.device, settings.seed, task.number, phase.name, step, group.rank)
        losses.append(stepper(inputs, phase.lr(step)))
        if step in last_steps:
            terms |= {name: terms.get(name, 0) + value for name, value in task.loss_terms.items()}
        done = step + 1
        if done % STEPS_PER_LOSS_READ and done < phase.steps:
            continue
        mean_loss = torch.stack(losses).mean().item()
        losses.clear()
        if not math.isfinite(mean_loss):
            raise DivergedError(
                f"Training diverged: the loss is {'NaN' if math.isnan(mean_loss) else 'infinite'} "
                f"by step {done} of task {task.number}. Try a lower train.lr."
            )
        hooks.report(Progress(task.number, done, phase.steps, mean_loss))
        if done < phase.steps and time.monotonic() - saved >= settings.train.save_seconds:
            weights, frozen = task.method.state_dict(), frozen_names(task.method)
            hooks.save(State(weights, task.memory, Scores(), stepper.optimizer.tensors(), done, frozen))
            saved = time.monotonic()
    stepper.finish()
    return {"loss": mean_loss} | {
        f"loss/{name}": total.mean().item() / len(last_steps) for name, total in terms.items()
    }


def seed_torch(device: torch.device, *purpose: int | str) -> None:
    seed = derive_seed(*purpose)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed is too slow for every step
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
