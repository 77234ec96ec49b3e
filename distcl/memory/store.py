"""The one exemplar memory of a run. Every worker holds the same copy."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class Memory:
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The exemplars' rows in the training split. Within a class, the best comes first."""
    logits: Tensor = field(default_factory=lambda: torch.zeros(0, 0))
    """What the classifier gave each exemplar when it was stored, padded with zeros."""
    widths: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int64))
    """How many classes had been seen then."""
    offered: int = 0
    """How many images a reservoir has been offered."""
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """A number for each exemplar, if the method has given any to `Task.keep`."""

    def __len__(self) -> int:
        return len(self.rows)

    def stored_logits(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The logits in these slots, and a mask of those that were really stored."""
        columns = torch.arange(self.logits.shape[1], device=slots.device)
        return self.logits[slots], columns < self.widths[slots, None]

    def scores_or(self, default: float) -> np.ndarray:
        """A copy of the scores. Exemplars that a policy chose have none, and get the default."""
        return self.scores.copy() if len(self.scores) == len(self) else np.full(len(self), float(default))

    def write_logits(self, slots: Tensor, logits: Tensor) -> None:
        self.logits.index_copy_(0, slots, logits.detach())
        self.widths.index_fill_(0, slots, logits.shape[1])

    def with_slots(self, count: int) -> "Memory":
        """With room for the logits of exactly this many exemplars."""
        more = count - len(self.logits)
        return replace(self, logits=F.pad(self.logits, (0, 0, 0, more)), widths=F.pad(self.widths, (0, more)))

    def holding(self, rows: np.ndarray, scores: np.ndarray) -> "Memory":
        """Rows that are held already keep their logits. The others have none."""
        slot_of = {row: slot for slot, row in enumerate(self.rows.tolist())}
        slots, padded = [slot_of.get(row, len(self)) for row in rows.tolist()], self.with_slots(len(self) + 1)
        return Memory(rows, padded.logits[slots], padded.widths[slots], self.offered, scores)

    def widened(self, classes: int, device: torch.device) -> "Memory":
        logits = F.pad(self.logits, (0, classes - self.logits.shape[1]))
        return replace(self, logits=logits.to(device, copy=True), widths=self.widths.to(device, copy=True))

    def cut(self, labels: np.ndarray, quota: int) -> "Memory":
        """Keep the first `quota` exemplars of each class. `labels` has an entry for every training row."""
        held = labels[self.rows]
        keep = np.zeros(len(self), bool)
        for label in np.unique(held):
            keep[np.flatnonzero(held == label)[:quota]] = True
        return replace(self.only(keep), scores=np.zeros(0))

    def only(self, keep: np.ndarray) -> "Memory":
        mask, scores = torch.from_numpy(keep).to(self.logits.device), self.scores
        scores = scores[keep] if len(scores) == len(keep) else scores
        return Memory(self.rows[keep], self.logits[mask], self.widths[mask], self.offered, scores)

    def extended(self, rows: np.ndarray, logits: Tensor) -> "Memory":
        widths = self.widths.new_full((len(rows),), logits.shape[1])
        return Memory(
            np.concatenate([self.rows, rows]),
            torch.cat([self.logits, logits.to(self.logits)]),
            torch.cat([self.widths, widths]),
            self.offered,
        )

    def tensors(self) -> dict[str, Tensor]:
        return {
            "rows": torch.tensor(self.rows),
            "logits": self.logits,
            "widths": self.widths,
            "offered": torch.tensor(self.offered),
        } | ({"scores": torch.tensor(self.scores)} if len(self.scores) else {})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Memory":
        scores = tensors.get("scores", torch.zeros(0)).numpy()
        return cls(tensors["rows"].numpy(), tensors["logits"], tensors["widths"], int(tensors["offered"]), scores)
