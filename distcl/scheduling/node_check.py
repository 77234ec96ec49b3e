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


def check_gpu() -> None:
    """Torch would otherwise leave a reserved GPU idle, and train on the CPU."""
    from distcl.distributed.devices import gpu_fault  # not at the top, since it imports torch

    if fault := gpu_fault():
        raise unusable_gpu(fault)


def unusable_gpu(fault: str) -> InputError:
    return InputError(
        f"The node {socket.gethostname()} has a GPU that torch cannot use: {fault}. "
        "To train on the CPU instead, give --gpus-per-worker 0."
    )
