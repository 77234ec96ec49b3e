"""How a process that distcl owns manages its memory. None of it can be undone, so a caller's is left alone."""

import atexit
import ctypes
import gc
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the kernel, which the next step on a CPU would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@cache
def collect_garbage_seldom() -> None:
    """Python otherwise spends a second, while importing and at its exit, walking through torch's own objects."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
