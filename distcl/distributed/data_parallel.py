"""Wraps a module in DDP, which averages its gradients over the workers."""

import warnings

import torch.distributed as dist
from torch import Tensor, nn
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from distcl.distributed.collectives import Group

Waiting = list[tuple[Tensor, Future[Tensor]]]


def data_parallel(module: nn.Module, group: Group) -> nn.Module:
    # It also warns of strides that differ only along a dimension of size 1, as a DKT token's do.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    wrapped = DistributedDataParallel(
        module,
        broadcast_buffers=False,  # every rank computes the same global statistics
        find_unused_parameters=True,  # a method may freeze, or leave out, any parameter in any step
        gradient_as_bucket_view=True,
    )
    if group.shared_memory:
        wrapped.register_comm_hook((group, []), _average_after_backward)
    return wrapped


def _average_after_backward(state: tuple[Group, Waiting], bucket: dist.GradBucket) -> Future[Tensor]:
    """Starting earlier would gain nothing, since the core that sums is the one that computes the gradients."""
    group, waiting = state
    averaged: Future[Tensor] = Future()
    waiting.append((bucket.buffer(), averaged))
    while bucket.is_last() and waiting:
        gradients, future = waiting.pop()
        future.set_result(group.sum(gradients).div_(group.size))
    return averaged
