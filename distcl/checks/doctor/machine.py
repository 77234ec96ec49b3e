"""Checks the libraries, the driver and the devices. Each function returns what it found."""

import importlib
import platform
import shutil
import subprocess

import torch
from joblib import cpu_count

from distcl.config.keys import Values
from distcl.errors import DistclError
from distcl.kernels.cpu_kernels import has_bf16
from distcl.scheduling.node_check import LIBRARIES, gpu_fault, torch_build


def libraries() -> Values:
    """Importing them finds a torchvision that was built for another torch."""
    versions = {name: str(importlib.import_module(name).__version__) for name in LIBRARIES}
    return {"python": platform.python_version(), **versions}


def driver() -> Values:
    if shutil.which("nvidia-smi") is None:
        return {"driver": None}
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    if answer.returncode:
        raise DistclError(f"nvidia-smi fails: {said}")
    if fault := gpu_fault():
        raise DistclError(f"torch cannot use the GPUs of driver {said}: {fault}. This {torch_build()}.")
    return {"driver": said}


def devices() -> Values:
    gpus = range(torch.cuda.device_count())
    matrix = torch.arange(256 * 256).view(256, 256) % 7  # small whole numbers, whose product no precision rounds
    for device in ("cpu", *(f"cuda:{index}" for index in gpus)):
        if device != "cpu" and (fault := gpu_fault(device)):
            raise DistclError(f"torch cannot use {device}: {fault}. This {torch_build()}.")
        placed = matrix.to(device, torch.float32)
        if not torch.equal((placed @ placed).long().cpu(), matrix @ matrix):
            raise DistclError(f"{device} gives a wrong matrix product.")
    properties = map(torch.cuda.get_device_properties, gpus)
    return {
        "cpu": torch.cpu.get_capabilities()["cpu_name"],
        "cores": cpu_count(),
        "cpu_bf16": has_bf16(),
        "gpus": [f"{each.name} ({each.total_memory / 2**30:.0f} GiB)" for each in properties],
    }
