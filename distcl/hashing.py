"""Hashes and random generators that depend only on their inputs."""

import hashlib
import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON-compatible values that is the same in every process and release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def array_digest(*arrays: "np.ndarray") -> str:
    return digest([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def derive_seed(*parts: int | str) -> int:
    return int(digest(*parts)[:15], 16)


def generator(*parts: int | str) -> "np.random.Generator":
    """A new generator for one (seed, task, step, purpose).

    No generator is carried from one step to the next, so training can resume at any step.
    """
    import numpy as np  # not at the top, so that `distcl status` starts without it

    return np.random.default_rng(derive_seed(*parts))
