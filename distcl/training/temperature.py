"""The temperature at which a model's confidences fit its accuracy (Guo et al., ICML 2017)."""

import math

import torch.nn.functional as F
from torch import Tensor

LOG_RANGE = 8
"""The temperature is sought within a factor of exp(LOG_RANGE) of the logits' spread."""


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The labels are smoothed by one image's worth, so that a few right answers do not make every confidence 1."""
    from scipy.optimize import minimize_scalar  # not at the top, so that `distcl predict` starts without it

    spread = (logits.amax(1) - logits.median(1).values).mean().item()
    if not spread > 0:
        return 1.0

    def loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        return F.cross_entropy(scaled, labels, label_smoothing=1 / (len(labels) + 1)).item()

    centre = math.log(spread)
    return math.exp(minimize_scalar(loss, bounds=(centre - LOG_RANGE, centre + LOG_RANGE), method="bounded").x)
