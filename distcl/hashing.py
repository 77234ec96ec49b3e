"""Names and random numbers that depend on their inputs alone."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """A stable name for JSON-compatible values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def array_digest(*arrays: np.ndarray) -> str:
    return digest([hashlib.sha256(array.tobytes()).hexdigest() for array in arrays])


def derive_seed(*parts: int | str) -> int:
    return int(digest(*parts)[:15], 16)


def generator(*parts: int | str) -> np.random.Generator:
    """A generator for one (seed, task, step, purpose). None runs on, so any step can be replayed."""
    return np.random.default_rng(derive_seed(*parts))
