"""Sums a tensor across all of this machine's GPUs, with one process for each, as a run's workers do."""

import os
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from distcl.config.keys import Values
from distcl.errors import DistclError

ELEMENTS = 2**22
"""Enough for NCCL to use the transport that gradients take."""
TIMEOUT = timedelta(seconds=40)


def collective() -> Values:
    gpus = torch.cuda.device_count()
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.multiprocessing.spawn(_sum_on_one, (gpus, Path(folder, "store").as_uri()), gpus)
        except (torch.multiprocessing.ProcessRaisedException, torch.multiprocessing.ProcessExitedException) as error:
            cause = str(error).strip().rpartition("\n")[2].rstrip(".")
            raise DistclError(
                f"The {gpus} GPUs cannot sum a tensor together, so --workers would fail: {cause}. "
                "Try NCCL_P2P_DISABLE=1, or in Docker a larger --shm-size."
            ) from error
    return {"gpus": gpus}


def _sum_on_one(rank: int, gpus: int, store: str) -> None:
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", store, TIMEOUT, world_size=gpus, rank=rank)
    values = torch.full((ELEMENTS,), rank + 1.0, device=f"cuda:{rank}")
    dist.all_reduce(values)
    if not (values == gpus * (gpus + 1) / 2).all():
        raise DistclError(f"cuda:{rank} gets a wrong sum")
    dist.destroy_process_group()
