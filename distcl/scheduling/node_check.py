"""What a machine must pass before it trains. Each error names the machine."""

import socket
import uuid
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from distcl.config.shipped import PACKAGE
from distcl.errors import InputError, StorageError
from distcl.files import PARTIAL
from distcl.hashing import digest
from distcl.store.folder import Folder
from distcl.store.formats import MANIFEST, VERDICT_MARK

LIBRARIES = ("torch", "torchvision", "timm", "numpy")
"""Those that compute a result. Ray itself refuses a node with another Ray or Python."""
DRIVER_FOR_CUDA = {"12": 525, "13": 580}

_checked_folders: set[str] = set()


@cache
def software() -> dict[str, str]:
    """The libraries' versions, and a hash of distcl's code."""
    sources = [path.read_text("utf-8") for path in sorted(PACKAGE.rglob("*.py"))]
    return {"distcl": digest(sources)[:8]} | {name: _release(name) for name in LIBRARIES}


def _release(name: str) -> str:
    try:
        return version(name).partition("+")[0]  # a head's CPU build of torch agrees with the workers' CUDA build
    except PackageNotFoundError:
        return "missing"


def check_node(folder: Folder, drivers_software: dict[str, str] | None) -> None:
    """Checks once in each process. `drivers_software` is None on the driver's own machine."""
    if folder.location in _checked_folders:
        return
    node = f"The node {socket.gethostname()}"
    for name, expected in (drivers_software or {}).items():
        if (found := software()[name]) != expected:
            raise InputError(
                f"{node} has {name} {found}, and the driver has {expected}. Install the same on every node."
            )
    probe = f".{uuid.uuid4().hex}{PARTIAL}"
    try:
        if all(folder.read(name) is None for name in (MANIFEST, VERDICT_MARK)):
            raise InputError(
                f"{node} does not share {folder.location} with the driver. "
                "Give --out an s3:// or gs:// URI, or a folder that every node mounts."
            )
        folder.put(probe, b"")
        folder.remove(probe)
    except StorageError as error:
        raise StorageError(f"{node} cannot write the results. {error}") from error
    _checked_folders.add(folder.location)


@cache
def gpu_fault(device: str = "cuda") -> str | None:
    """Why torch cannot compute on this process's GPU. Being listed proves nothing, so this runs a kernel."""
    import torch

    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        return " ".join(str(error).split()).partition(". ")[0].rstrip(".")
    return None


def check_gpu() -> None:
    """Torch would otherwise leave a reserved GPU idle, and train on the CPU."""
    if fault := gpu_fault():
        raise InputError(
            f"The node {socket.gethostname()} has a GPU reserved that torch cannot use: {fault}. "
            f"Its {torch_build()}. To train on the CPU instead, give --gpus-per-worker 0."
        )


def torch_build() -> str:
    import torch

    cuda = (torch.version.cuda or "").partition(".")[0]
    driver = f", which needs NVIDIA driver {DRIVER_FOR_CUDA[cuda]} or later" if cuda in DRIVER_FOR_CUDA else ""
    return f"torch {torch.__version__} " + (f"is built for CUDA {cuda}{driver}" if cuda else "is not built for CUDA")
