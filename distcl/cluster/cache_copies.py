"""Copies a file of decoded images from the driver's cache into a worker's, if they are on different machines."""

import os
from collections.abc import Iterator
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distcl.data.cache import cached_copy

BLOCK_BYTES = 2**26


def local_file(path: str, drivers_node: str) -> str:
    """Where this machine has the file that the driver has at `path`."""
    return path if os.access(path, os.R_OK) else str(cached_copy(Path(path), _blocks(path, drivers_node)))


def _blocks(path: str, node: str) -> Iterator[bytes]:
    def read(start: int) -> bytes:
        with open(path, "rb") as stream:
            stream.seek(start)
            return stream.read(BLOCK_BYTES)

    on_driver = ray.remote(read).options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, False))
    start = 0
    while block := ray.get(on_driver.remote(start)):
        start += len(block)
        yield block
