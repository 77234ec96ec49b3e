"""The events that a job reports to the driver."""

import os
import traceback
from typing import Literal, NamedTuple

from distcl.errors import DamagedFileError, DistclError, DivergedError, InputError, StorageError, exit_message
from distcl.metrics import Progress, Scores


class Started(NamedTuple):
    device: str
    nodes: list[str]
    """The machine of each worker."""


class Note(NamedTuple):
    """Something that the user should know, although the job goes on."""

    text: str


class Heartbeat(NamedTuple):
    """The job is getting on."""

    stepping: bool
    """Whether it is taking ordinary steps. Its other work may be silent for longer."""


class Failure(NamedTuple):
    kind: Literal["diverged", "stalled", "memory", "error", "lost", "input", "storage"]
    """`lost` means that a process or machine went away. `input` and `storage` stop the whole command."""
    reason: str

    @classmethod
    def of(cls, error: Exception | SystemExit) -> "Failure":
        if isinstance(error, SystemExit):
            return cls("error", exit_message(error))
        if isinstance(error, DivergedError):
            return cls("diverged", str(error))
        if isinstance(error, StorageError | DamagedFileError):
            return cls("storage", str(error))
        if isinstance(error, InputError):
            return cls("input", str(error))
        if isinstance(error, DistclError):
            return cls("error", str(error))
        if os.environ.get("DISTCL_DEBUG"):
            traceback.print_exception(error)
        name, text = type(error).__name__, str(error).strip().partition("\n")[0]
        if _is_out_of_memory(error):
            return cls("memory", f"Out of memory. Try more --workers, or a lower train.batch_size. {text[:200]}")
        if _is_lost_connection(error):
            return cls("lost", "A worker lost its connection to the others.")
        place = traceback.extract_tb(error.__traceback__)[-1]
        return cls("error", f"{name}: {text} ({place.filename}, line {place.lineno})")


def _is_out_of_memory(error: Exception) -> bool:
    import torch  # not at the top, since processes that only pass events on have no need of it

    from_cpu_allocator = type(error) is RuntimeError and "can't allocate memory" in str(error)
    return from_cpu_allocator or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _is_lost_connection(error: Exception) -> bool:
    import torch

    from_gloo = type(error) is RuntimeError and "gloo/" in str(error)
    return from_gloo or isinstance(error, torch.distributed.DistError)


Event = Started | Progress | Scores | Note | Heartbeat | Failure
"""A job reports Scores after each task, once that task's state is stored."""
