"""Lets training show that it is getting on, so that a job which hangs can be told from a slow one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[bool | None], None]
_listener: ContextVar[Listener | None] = ContextVar("heartbeat", default=None)


def beat(stepping: bool | None = None) -> None:
    """`stepping` says whether ordinary steps come next, or work that may take longer. None leaves that as it was."""
    if listener := _listener.get():
        listener(stepping)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
