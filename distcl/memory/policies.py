"""How exemplars are chosen: by ranking a class's images, best first, or by sampling from the stream.

In a ranking, ties go to the lowest sample id.
"""

import numpy as np
import torch
from torch import Tensor

HERDING_ROUNDS = 1000


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Ranks as the true class's probability does, but does not tie when that rounds to one."""
    true = logits.gather(1, labels[:, None])[:, 0]
    return true - logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)


def by_merit(merit: np.ndarray, ids: np.ndarray, quota: int) -> np.ndarray:
    return np.lexsort((ids, -merit))[:quota]


def by_herding(features: np.ndarray, ids: np.ndarray, quota: int) -> np.ndarray:
    """iCaRL's herding: each choice pulls the mean of those chosen towards the class's mean."""
    by_id = np.argsort(ids)  # argmax takes the first of equals
    unit = features[by_id].astype(np.float64)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-12)
    mean = unit.mean(0)
    direction = mean.copy()
    chosen: dict[int, None] = {}
    for _ in range(HERDING_ROUNDS):
        if len(chosen) >= min(quota, len(ids)):
            break
        best = int(np.argmax(unit @ direction))
        chosen[best] = None
        direction += mean - unit[best]
    return by_id[list(chosen | dict.fromkeys(range(len(ids))))[:quota]]


class Reservoir:
    """Decides which image each slot holds. It needs no network, so it runs on the host while batches are prepared."""

    def __init__(self, size: int, rows: np.ndarray, offered: int) -> None:
        self.size, self.offered = size, offered
        self._rows = np.zeros(size, np.int64)
        self._rows[: len(rows)] = rows
        self._held = set(rows.tolist())

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: len(self._held)]

    def offer(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The slot that each image takes, or `size` if it takes none. No image is held twice."""
        picks = rng.integers(self.offered + 1 + np.arange(len(rows)))
        self.offered += len(rows)
        slots = np.full(len(rows), self.size)
        for index, (row, pick) in enumerate(zip(rows.tolist(), picks.tolist(), strict=True)):
            full = len(self._held) == self.size
            if row in self._held or (full and pick >= self.size):
                continue
            slot = pick if full else len(self._held)
            if full:
                self._held.remove(int(self._rows[slot]))
                slots[slots == slot] = self.size  # an earlier image of this batch may have taken the slot
            self._held.add(row)
            self._rows[slot], slots[index] = row, slot
        return slots
