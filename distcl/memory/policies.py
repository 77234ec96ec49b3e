"""Rankings of one class's images as exemplars, best first. Ties go to the lowest sample id."""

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
