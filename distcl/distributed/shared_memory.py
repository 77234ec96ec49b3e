"""Sums tensors among CPU workers on one Linux machine, through memory that they share.

gloo hands each message to threads of its own, which wait milliseconds for a core when every core trains. A step
has two sums for each batch norm, so here the training thread does the work, and waits on a Unix socket.
"""

import mmap
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client, Connection, Listener
from multiprocessing.reduction import recv_handle, send_handle
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.distributed import DistNetworkError
from torch.distributed.constants import default_pg_timeout

from distcl.errors import DistclError

SLOT_BYTES = 2**21
SPIN_SECONDS = 0.02
"""A short wait is spent awake, since a virtual machine is slow to wake a core that has gone to sleep."""
MOST_WORKERS = 16
"""Each worker reads the part of every other, so for more of them gloo's ring does less work."""


class SharedMemory:
    def __init__(self, rank: int, size: int, connections: list[Connection]) -> None:
        """Rank 0 has a connection to each other rank, and each of those has one to rank 0."""
        self.rank, self.size, self.connections = rank, size, connections
        # Not a file in /dev/shm, which containers keep small, and which a killed worker would leave behind.
        descriptor = recv_handle(connections[0]) if rank else os.memfd_create("distcl")
        if rank == 0:
            os.ftruncate(descriptor, 2 * size * SLOT_BYTES)
            for connection in connections:
                send_handle(connection, descriptor, 0)
        # Two sets of slots take turns, so that one rank can write the next sum while another reads the last.
        self.slots = list(torch.frombuffer(mmap.mmap(descriptor, 0), dtype=torch.uint8).view(2, size, SLOT_BYTES))
        os.close(descriptor)

    @classmethod
    def connect(cls, rank: int, size: int, collect: Callable[[Any], list[Any]]) -> "SharedMemory | None":
        """Every rank gets None if any cannot reach rank 0, as from another machine."""
        with ExitStack() as stack:
            listener, connections = None, []
            with suppress(OSError):  # a socket's path has at most about 100 characters
                if rank == 0 and size <= MOST_WORKERS and hasattr(os, "memfd_create"):
                    folder = stack.enter_context(TemporaryDirectory())
                    listener = stack.enter_context(Listener(f"{folder}/socket", "AF_UNIX", size))
            address = collect(listener and listener.address)[0]
            with suppress(OSError):
                connections = [Client(address, "AF_UNIX")] if rank and address else []
            if not all(collect(bool(listener or connections))):
                return None
            return cls(rank, size, [listener.accept() for _ in range(1, size)] if listener else connections)

    def sum(self, tensor: Tensor, factor: float = 1) -> Tensor:
        """In place, for a contiguous tensor. Every rank adds in the same order, and so gets the same bits."""
        for part in tensor.detach().view(-1).split(SLOT_BYTES // tensor.itemsize):
            self.slots.reverse()
            slots = self.slots[0][:, : part.nbytes].view(part.dtype)
            torch.mul(part, factor, out=slots[self.rank])
            self._wait_for_all(f"{tensor.numel()} of {tensor.dtype}".encode())
            torch.add(slots[0], slots[1], out=part)
            for slot in slots[2:]:
                part += slot
        return tensor

    def _wait_for_all(self, summed: bytes) -> None:
        try:
            if self.rank:
                self.connections[0].send_bytes(summed)
            for connection in self.connections:
                if _receive(connection) != summed:
                    raise DistclError("The workers sum different tensors, so they are not taking the same steps.")
            for connection in [] if self.rank else self.connections:
                connection.send_bytes(summed)
        except (EOFError, OSError) as error:
            raise DistNetworkError("Another worker went away, or stopped answering.") from error


def _receive(connection: Connection) -> bytes:
    spin_until = time.monotonic() + SPIN_SECONDS
    while time.monotonic() < spin_until and not connection.poll():
        os.sched_yield()
    if not connection.poll(default_pg_timeout.total_seconds()):
        raise TimeoutError
    return connection.recv_bytes()
