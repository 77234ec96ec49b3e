"""Finds tensors that a method keeps in plain attributes. They are not stored, so the next task would lose them."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor, nn

Snapshot = dict[str, list[tuple[object, int]]]
"""For each attribute, what it holds and how often each has been changed in place."""

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def snapshot(method: nn.Module) -> Snapshot:
    stored = {id(each) for each in (*method.parameters(), *method.buffers(), *method.modules())}
    return {
        name: [(each, getattr(each, "_version", 0)) for each in _contents(value) if id(each) not in stored]
        for name, value in vars(method).items()
        if name not in _OF_EVERY_MODULE
    }


def changed_since(before: Snapshot, method: nn.Module) -> list[str]:
    def identities(held: list[tuple[object, int]]) -> set[tuple[int, int]]:
        return {(id(each), version) for each, version in held}

    return [name for name, held in snapshot(method).items() if identities(held) - identities(before.get(name, []))]


def _contents(value: object) -> Iterator[object]:
    if isinstance(value, Tensor | np.ndarray | nn.Module):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item)
