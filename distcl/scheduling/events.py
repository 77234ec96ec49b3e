"""The events that a job reports to the driver."""

import os
import traceback
from typing import Literal, NamedTuple

from distcl.errors import DistclError, DivergedError, InputError, StorageError
from distcl.metrics import Progress, Scores


class Started(NamedTuple):
    device: str
    nodes: list[str]
    """The machine of each worker."""


class Failure(NamedTuple):
    kind: Literal["diverged", "memory", "error", "lost", "input", "storage"]
    """`lost` means that a process or machine went away. `input` and `storage` stop the whole command."""
    reason: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, DivergedError):
            return cls("diverged", str(error))
        if isinstance(error, InputError):
            return cls("input", str(error))
        if isinstance(error, StorageError):
            return cls("storage", str(error))
        if isinstance(error, DistclError):
            return cls("error", str(error))
        if os.environ.get("DISTCL_DEBUG"):
            traceback.print_exception(error)
        name, text = type(error).__name__, str(error).strip().partition("\n")[0]
        # On a CPU, torch raises a plain RuntimeError for both of these.
        if name.endswith("MemoryError") or "can't allocate memory" in text:
            return cls("memory", f"Out of memory. Try a lower train.batch_size. {text[:200]}")
        if name.startswith("Dist") or "gloo/" in text:
            return cls("lost", "A worker lost its connection to the others.")
        place = traceback.extract_tb(error.__traceback__)[-1]
        return cls("error", f"{name}: {text} ({place.filename}, line {place.lineno})")


Event = Started | Progress | Scores | Failure
"""A job reports Scores after each task, once that task's state is stored."""
