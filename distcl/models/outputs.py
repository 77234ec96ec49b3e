"""From a network's outputs to its classes, where a class has several outputs or an output has no class."""

import torch
from torch import Tensor

from distcl.data.stream import OutputClasses


def outputs_by_class(output_classes: OutputClasses) -> list[list[int]]:
    members: dict[int, list[int]] = {}
    for output, label in enumerate(output_classes):
        if label is not None:
            members.setdefault(label, []).append(output)
    return list(members.values())


def pooled(logits: Tensor, output_classes: OutputClasses) -> Tensor:
    """Logits under which a class has the probability of all its outputs together."""
    if output_classes == list(range(len(output_classes))):
        return logits
    members = outputs_by_class(output_classes)
    most = max(map(len, members))
    index = torch.tensor([each + [-1] * (most - len(each)) for each in members], device=logits.device)
    padded = logits.index_select(1, index.clamp(min=0).flatten()).unflatten(1, index.shape)
    return padded.masked_fill(index < 0, -1e9).logsumexp(2)
