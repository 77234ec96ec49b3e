"""Which device this process computes on, and why it may be unable to use its GPU."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from distcl.errors import note_once

DRIVER_FOR_CUDA = {"12": 525, "13": 580}


def local_device(use_gpu: bool = True) -> torch.device:
    """Training never gets here with a faulty GPU, so only short work, such as predicting, moves to the CPU."""
    if use_gpu and torch.cuda.is_available():
        if (fault := gpu_fault()) is None:
            return torch.device("cuda", torch.cuda.current_device())
        note_once(f"This runs on the CPU, since torch cannot use the GPU: {fault}.")
    return torch.device("cpu")


@cache
def gpu_fault(device: str = "cuda") -> str | None:
    """The cause and the remedy, if torch cannot compute there. Being listed proves nothing, so this runs a kernel."""
    try:
        if fault := too_old(device):
            return fault
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        return f"{' '.join(str(error).split()).partition('. ')[0].rstrip('.')}. {_torch_build()}"
    return None


def too_old(device: str) -> str | None:
    """If this build of torch has no kernels for the card. Asking takes none of its memory."""
    built_for = [divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built_for or (capability := torch.cuda.get_device_capability(device)) >= min(built_for):
        return None
    own, oldest = (".".join(map(str, each)) for each in (capability, min(built_for)))
    return (
        f"the {torch.cuda.get_device_name(device)} has compute capability {own}, and torch {torch.__version__} has "
        f"kernels only from {oldest} up. Install torch's build for CUDA 12.6, which has them from 5.0 up"
    )


def _torch_build() -> str:
    cuda = (torch.version.cuda or "").partition(".")[0]
    driver = f", which needs NVIDIA driver {DRIVER_FOR_CUDA[cuda]} or later" if cuda in DRIVER_FOR_CUDA else ""
    return f"torch {torch.__version__} " + (f"is built for CUDA {cuda}{driver}" if cuda else "is not built for CUDA")


@contextmanager
def without_tf32() -> Iterator[None]:
    """From the A100 on, torch would round the inputs of fp32 convolutions to 10 bits."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
