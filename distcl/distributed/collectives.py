"""The collective operations between a run's workers, and the DDP wrapper that averages their gradients."""

import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distcl.distributed.shared_memory import SharedMemory

T = TypeVar("T")


class Group:
    """The workers of one run. A group of one needs no process group and sends nothing."""

    def __init__(self, device: torch.device, distributed: bool = False) -> None:
        self.device = device
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        # A second process group with a long time-out, for waiting while rank 0 works alone.
        self._long_timeout: Any = dist.new_group(backend="gloo", timeout=timedelta(days=7)) if distributed else None
        on_cpus = self.size > 1 and device.type == "cpu"
        self.shared_memory = SharedMemory.connect(self.rank, self.size, self.collect) if on_cpus else None

    def alone(self) -> "Group":
        """A group of this worker only."""
        return Group(self.device)

    def share(self, total: int, rank: int | None = None) -> slice:
        """A rank's slice of `total` items. Slices differ in length by at most one."""
        rank = self.rank if rank is None else rank
        return slice(total * rank // self.size, total * (rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """In place, and without gradients."""
        if self.shared_memory and tensor.is_contiguous():
            return self.shared_memory.sum(tensor)
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, local: Tensor, total: int) -> Tensor:
        """All ranks' slices, joined. Gradients flow back to this rank's."""
        return local if self.size == 1 else _Gather.apply(local, total, self)

    def from_rank_zero(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and every rank gets its result or its error."""
        if self.size == 1:
            return work()
        message: list[Any] = [None, None]
        if self.rank == 0:
            try:
                message[0] = work()
            except Exception as error:
                message[1] = error
        dist.broadcast_object_list(message, 0, self._long_timeout)
        if message[1] is not None:
            raise message[1]
        return message[0]

    def collect(self, value: T) -> list[T]:
        """Every rank's value."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self._long_timeout)
        return values


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, total: int, group: Group) -> Tensor:
        ctx.share, ctx.size = group.share(total), group.size
        whole = local.new_zeros(total, *local.shape[1:])
        whole[ctx.share] = local
        return group.sum(whole)  # gloo's all_gather cannot take uneven slices

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Every rank computes the whole loss, but only this one reaches this slice. DDP then averages.
        return gradient[ctx.share] * ctx.size, None, None


def data_parallel(module: nn.Module, group: Group) -> nn.Module:
    """Workers that share memory need no wrapper, and call `average_gradients` instead."""
    if group.shared_memory:
        for parameter in module.parameters():
            dist.broadcast(_in_memory_order(parameter), 0)
        return module
    # It also warns of strides that differ only along a dimension of size 1, as a DKT token's do.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    return DistributedDataParallel(
        module,
        broadcast_buffers=False,  # every rank computes the same global statistics
        find_unused_parameters=True,  # a method may freeze, or leave out, any parameter in any step
        gradient_as_bucket_view=True,
    )


def average_gradients(parameters: list[nn.Parameter], memory: SharedMemory) -> None:
    """Where they lie. DDP would copy them into buckets first, which gains nothing if one core sums and computes."""
    for parameter in parameters:
        if parameter.grad is not None:
            memory.sum(_in_memory_order(parameter.grad), 1 / memory.size)


def _in_memory_order(tensor: Tensor) -> Tensor:
    """A contiguous view, also of a channels-last tensor."""
    return tensor.detach().permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
