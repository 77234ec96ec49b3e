"""How many images go to a device at once, in work whose result does not depend on that."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch

from distcl.training.heartbeat import beat

T = TypeVar("T")
SHARE_OF_FREE_MEMORY = 0.25
"""Other trials may be about to need the rest."""


class Work(NamedTuple):
    cpu_pixels: int
    """Few enough to stay near the cache."""
    gpu_pixels: int
    """Enough to keep a GPU busy."""
    bytes_per_pixel: int
    """With the `paper` networks, in fp32. If a network needs more, `in_parts` halves the batch."""
    least_images: int

    @property
    def gpu_bytes(self) -> int:
        return self.gpu_pixels * self.bytes_per_pixel

    def images(self, image_size: int, device: torch.device) -> int:
        pixels = self.cpu_pixels
        if device.type == "cuda":
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            fitting = SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached) / self.bytes_per_pixel
            # A power of two, since cuDNN times its kernels anew for each shape.
            pixels = min(self.gpu_pixels, 2 ** int(fitting).bit_length() // 2)
        return max(self.least_images, pixels // image_size**2)


INFERENCE = Work(cpu_pixels=2**17, gpu_pixels=2**20, bytes_per_pixel=2**11, least_images=8)
AUGMENTATION = Work(cpu_pixels=2**18, gpu_pixels=2**23, bytes_per_pixel=2**6, least_images=1)
GRADIENT_CHECK = Work(cpu_pixels=2**16, gpu_pixels=2**17, bytes_per_pixel=2**15, least_images=8)


def in_parts(work: Callable[[slice], T], count: int, size: int) -> Iterator[T]:
    """Does the work on `size` of `count` items at a time, and on half as many whenever a GPU runs out of memory."""
    start = 0
    while start < count:
        beat()
        size = min(size, count - start)
        try:
            result = work(slice(start, start + size))
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
        else:
            start += size
            yield result
