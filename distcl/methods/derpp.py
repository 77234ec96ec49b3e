"""Dark Experience Replay++ (Buzzega et al., NeurIPS 2020): replay of stored logits and of labels."""

from collections.abc import Iterator

import numpy as np
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from distcl.config.settings import AnySettings, MethodSettings, Preset
from distcl.json_types import Values
from distcl.memory.reservoir import Reservoir
from distcl.memory.store import Memory
from distcl.methods.base import Method
from distcl.methods.sampling import draw_slots
from distcl.methods.task import Batch, BatchIndices, Phase, Task


class DerppSettings(MethodSettings):
    alpha: NonNegativeFloat = 0.1
    """Weight of the squared error to the stored logits."""
    beta: NonNegativeFloat = 0.5
    """Weight of the cross-entropy on a second batch of exemplars."""


class Derpp(Method[DerppSettings]):
    revision = 1
    Options = DerppSettings
    takes_reservoir = True

    @classmethod
    def preset(cls, preset: Preset, dataset: str) -> Values:
        return super().preset(preset, dataset) | {"memory.policy": "reservoir"}

    @classmethod
    def idle_settings(cls, settings: AnySettings, task: int) -> set[str]:
        # A reservoir fills, and is replayed, from the first step.
        return {"method.alpha", "method.beta"} if task == 1 and settings.memory.policy != "reservoir" else set()

    def main_phase(self, task: Task) -> Phase:
        memory, size = task.memory, self.settings.memory.size
        self.reservoir = Reservoir(size, memory.rows, memory.offered)
        if self.settings.memory.policy == "reservoir":
            # One spare slot takes the logits that are not kept, so every step writes the same shape.
            free = size + 1 - len(memory)
            memory.logits, memory.widths = (
                F.pad(memory.logits, (0, 0, 0, free)),
                F.pad(memory.widths, (0, free)),
            )
        return super().main_phase(task)

    def add_replay(self, task: Task, draws: Iterator[BatchIndices]) -> Iterator[BatchIndices]:
        for step, draw in enumerate(draws):
            rng, held = task.generator("replay", step), self.reservoir.rows
            slots = np.concatenate([draw_slots(rng, len(held), len(draw.rows)) for _ in range(2)])
            rows = np.concatenate([draw.rows, held[slots]])
            if self.settings.memory.policy == "reservoir":
                yield BatchIndices(rows, slots, self.reservoir.offer(draw.rows, rng))
            else:
                yield BatchIndices(rows, slots)

    def loss(self, task: Task, batch: Batch) -> Tensor:
        logits = self.head(batch.features(self.backbone))
        loss = task.term("new", F.cross_entropy(logits[batch.new], batch.labels[batch.new]))
        if len(batch.slots):
            for_logits, for_labels = logits[batch.replayed].chunk(2)
            stored, known = task.memory.stored_logits(batch.slots.chunk(2)[0])
            squared_error = ((for_logits - stored).square() * known).sum()
            loss = loss + task.term("logits", self.options.alpha * squared_error / known.sum())
            on_replayed = F.cross_entropy(for_labels, batch.labels[batch.replayed].chunk(2)[1])
            loss = loss + task.term("replay", self.options.beta * on_replayed)
        if len(batch.writes):
            task.memory.logits.index_copy_(0, batch.writes, logits[batch.new].detach())
            task.memory.widths.index_fill_(0, batch.writes, logits.shape[1])
        return loss

    def consolidate(self, task: Task) -> None:
        if self.settings.memory.policy != "reservoir":
            return task.choose_exemplars()
        memory, rows = task.memory, self.reservoir.rows
        task.memory = Memory(rows, memory.logits[: len(rows)], memory.widths[: len(rows)], self.reservoir.offered)
