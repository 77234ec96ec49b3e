"""Which images each step sees, and at what learning rate."""

import math
from collections.abc import Iterator

import numpy as np

from distcl.config.settings import TrainSettings
from distcl.methods.task import BatchIndices, Task

RISING_SHARE = 0.1


def steps_per_epoch(images: int, batch_size: int) -> int:
    return math.ceil(images / batch_size)


def shuffled(
    task: Task, rows: np.ndarray, epochs: int, batch_size: int, purpose: str = "order"
) -> Iterator[BatchIndices]:
    """Every image in every epoch. The last batch is filled from the first, so all have one shape."""
    for epoch in range(epochs):
        order = task.generator(purpose, epoch).permutation(rows)
        yield from map(BatchIndices, np.resize(order, (steps_per_epoch(len(rows), batch_size), batch_size)))


def repeated(task: Task, rows: np.ndarray, epochs: int, batch_size: int, repeats: int) -> Iterator[BatchIndices]:
    """Repeated augmentation: an epoch is whole batches of several views of some of the images."""
    for epoch in range(epochs):
        order = task.generator("order", epoch).permutation(rows).repeat(repeats)
        yield from map(BatchIndices, np.resize(order, (max(1, len(rows) // batch_size), batch_size)))


def draw_slots(rng: np.random.Generator, held: int, count: int) -> np.ndarray:
    """Uniform memory slots, which repeat only if the memory has fewer than `count`."""
    if held == 0:
        return np.zeros(0, np.int64)
    return np.resize(rng.choice(held, min(held, count), replace=False), count)


def with_replay(task: Task, draws: Iterator[BatchIndices], count: int) -> Iterator[BatchIndices]:
    for step, draw in enumerate(draws):
        slots = draw_slots(task.generator("replay", step), len(task.memory), count)
        yield BatchIndices(np.concatenate([draw.rows, task.memory.rows[slots]]), slots)


def for_task(settings: TrainSettings, steps: int) -> TrainSettings:
    """With the epochs that a task of `steps` steps an epoch needs to reach `min_steps`."""
    return settings.model_copy(update={"epochs": max(settings.epochs, math.ceil(settings.min_steps / steps))})


def learning_rate(settings: TrainSettings, epochs_done: float) -> float:
    epoch = math.floor(epochs_done)
    if epoch < settings.warmup_epochs:
        return settings.lr * (0.001 + 0.999 * epoch / settings.warmup_epochs)
    if settings.schedule == "one_cycle":
        done = epochs_done / settings.epochs
        return settings.lr * (0.01 + 0.99 * min(done / RISING_SHARE, (1 - done) / (1 - RISING_SHARE)))
    if settings.schedule == "cosine":
        return settings.lr * (0.01 + 0.99 * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2)
    # Rounded, because 0.07 * 100 is just above 7.
    drops = sum(epoch >= round(share * settings.epochs, 6) for share in settings.milestones)
    return settings.lr * settings.drop_factor**drops
