"""Losses that several methods share."""

import torch.nn.functional as F
from torch import Tensor

from distcl.config.settings import MethodSettings
from distcl.methods.base import Method
from distcl.methods.task import Batch


def cross_entropy_of(method: Method[MethodSettings], batch: Batch, part: slice = slice(None)) -> Tensor:
    """On a part of the batch, which passes through the network alone."""
    return F.cross_entropy(method.head(batch.features(method.backbone, part)), batch.labels[part])


def new_or_old(labels: Tensor, old_classes: int) -> Tensor:
    """Labels for a head that tells the new classes apart, and takes all old ones for its class 0."""
    return (labels - old_classes + 1).clamp(min=0)
