"""Reservoir sampling over the stream of training images."""

import numpy as np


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
