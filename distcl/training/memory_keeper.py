"""The part of a `Task` that changes the memory: by quota, by reservoir, or by the method's own rule."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from distcl.config.settings import AnySettings
from distcl.data.stream import Stream
from distcl.distributed.collectives import Group
from distcl.errors import DistclError, InputError
from distcl.hashing import array_digest
from distcl.memory.policies import Reservoir, by_herding, by_merit, log_odds
from distcl.memory.store import Memory
from distcl.methods.base import AnyMethod
from distcl.methods.task import BatchIndices, Task


class MemoryKeeper(Task):
    method: AnyMethod
    settings: AnySettings
    stream: Stream
    group: Group

    def take_over(self, memory: Memory) -> None:
        """Starts from the previous task's memory."""
        outputs = max(self.classes.stop, getattr(self.settings.model, "outputs", None) or 0)
        self.memory = memory.widened(outputs, self.group.device)
        self._reservoir = None
        if self.settings.memory.policy == "reservoir" and self.method.keeps_memory:
            slots = min(self.capacity, len(self.labels))  # a memory larger than the data holds all of it
            self._reservoir = Reservoir(slots, memory.rows, memory.offered)
            # One spare slot takes the logits that are not kept, so every step writes the same shape.
            self.memory = self.memory.with_slots(slots + 1)
        self._rows_at_start = memory.rows.copy()
        self._filled = self._chosen = self._loop_offers = False

    def resume_memory(self, stored: Memory, changed_by_steps: bool) -> None:
        """Restores an unfinished task's memory. A reservoir's rows need no restoring, since its steps are redrawn."""
        device = self.group.device
        self.memory.logits, self.memory.widths = (each.to(device, copy=True) for each in (stored.logits, stored.widths))
        if self._reservoir is None and changed_by_steps:
            self.memory.rows, self.memory.scores, self.memory.offered = stored.rows, stored.scores, stored.offered
            self._filled = not np.array_equal(stored.rows, self._rows_at_start)

    def offer(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._reservoir is None:
            return np.zeros(0, np.int64)
        # Some methods mix exemplars in with the new images, and those have had their chance.
        writes, is_new = np.full(len(rows), self._reservoir.size), self.labels[rows] >= self.classes.start
        writes[is_new] = self._reservoir.offer(rows[is_new], rng)
        self.memory.rows, self.memory.offered, self._filled = self._reservoir.rows, self._reservoir.offered, True
        return writes

    def offering(self, draws: Iterator[BatchIndices]) -> Iterator[BatchIndices]:
        """Offers each step's new images to the reservoir, after its exemplars are drawn and before the next step's."""
        for step, draw in enumerate(draws):
            if self._reservoir is not None and len(draw.writes) == 0:
                self._loop_offers = True
                draw = replace(draw, writes=self.offer(draw.new_rows, self.generator("reservoir", step)))
            yield draw

    def forget_logits(self, writes: Tensor) -> None:
        """An image that takes a slot must not inherit the logits there."""
        if self._loop_offers:
            self.memory.widths.index_fill_(0, writes, 0)

    def close_reservoir(self) -> None:
        if self._reservoir is not None and self._filled:
            self.memory = self.memory.with_slots(len(self.memory))
        self._reservoir = None

    def keep(self, rows: np.ndarray, scores: np.ndarray | None = None) -> None:
        if not self.method.keeps_memory or self._reservoir is not None:
            cause = "under memory.policy reservoir" if self.method.keeps_memory else "although keeps_memory is False"
            raise InputError(f"The method calls task.keep {cause}.")
        if scores is not None and len(scores) != len(rows):
            raise InputError(f"task.keep was given {len(rows)} rows and {len(scores)} scores.")
        self.memory = self.memory.holding(np.array(rows, np.int64), np.array([] if scores is None else scores, float))
        self._filled = True
        self._check_memory()

    def _awaits_exemplars(self) -> bool:
        """Whether `memory.policy` has yet to choose this task's exemplars."""
        if self._chosen or self._filled or self.capacity < self.classes.stop:
            return False
        if (policy := self.settings.memory.policy) not in ("reservoir", "own"):
            return True
        if len(self.memory) == 0:
            raise InputError(f"memory.policy is {policy}, but the method kept no exemplar in task {self.number}.")
        return False

    @torch.no_grad()
    def choose_exemplars(self) -> None:
        if not self._awaits_exemplars():
            return
        quota, policy = self.capacity // self.classes.stop, self.settings.memory.policy
        self.method.eval()
        features = None
        if policy != "random":
            features = self.features(self.rows, augmented=policy == "herding" and self.method.herds_augmented)
        ids = self.stream.train.ids[self.rows]
        rows = self.group.from_rank_zero(lambda: select(self.method, self, ids, features, quota))
        self.memory = self.memory.cut(self.labels, quota).extended(rows, self._logits(rows))
        self._chosen = True

    def _logits(self, rows: np.ndarray) -> Tensor:
        read_out = self.method.head or self.method.classify
        return self.group.from_rank_zero(read_out(self.features(rows)).cpu)

    @torch.no_grad()
    def complete_memory(self) -> None:
        """After `consolidate`: checks the memory, and stores the logits of exemplars that have none yet."""
        is_untouched = np.array_equal(self.memory.rows, self._rows_at_start)
        if self._filled:
            self._store_missing_logits()
        elif self.method.keeps_memory and is_untouched and self._awaits_exemplars():
            raise InputError(
                f"{type(self.method).__name__}.consolidate chose no exemplars in task {self.number}. "
                "End it with task.choose_exemplars(), or set keeps_memory = False if the method needs none."
            )
        self._check_memory()
        self.check_memories_agree()

    def _store_missing_logits(self) -> None:
        slots = torch.nonzero(self.memory.widths == 0)[:, 0]
        if len(slots):
            self.method.eval()
            logits = self._logits(self.memory.rows[slots.cpu().numpy()])
            padded = F.pad(logits, (0, self.memory.logits.shape[1] - logits.shape[1]))
            self.memory.write_logits(slots, padded.to(self.memory.logits))

    def _check_memory(self) -> None:
        if len(self.memory) > self.capacity:
            raise InputError(f"The method keeps {len(self.memory)} exemplars, and its memory holds {self.capacity}.")
        if not np.isin(self.memory.rows, self.rows_so_far).all():
            raise InputError("The method keeps an image that is held out, or that belongs to a later task.")

    def check_memories_agree(self) -> None:
        arrays = [tensor.cpu().numpy() for tensor in self.memory.tensors().values()]
        if len(set(self.group.collect(array_digest(*arrays)))) > 1:
            raise DistclError("The workers' memories differ, so their results cannot be trusted.")


def select(method: AnyMethod, task: Task, ids: np.ndarray, features: Tensor | None, quota: int) -> np.ndarray:
    """`ids` and `features` are those of the task's rows. The random policy needs no features."""
    labels = task.labels[task.rows]
    rank: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    if features is None:
        rank, merit = by_merit, task.generator("exemplars").random(len(ids))
    elif method.settings.memory.policy == "herding":
        rank, merit = by_herding, features.cpu().numpy()
    else:
        logits = method.new_class_logits(task, features).cpu()
        rank, merit = by_merit, log_odds(logits, torch.from_numpy(labels - task.classes.start)).numpy()
    members = [np.flatnonzero(labels == label) for label in task.classes]
    return task.rows[np.concatenate([each[rank(merit[each], ids[each], quota)] for each in members])]
