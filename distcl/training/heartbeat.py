"""Training calls `beat` at every step and batch. A job whose beats stop is taken to hang, and is ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[bool | None], None]
_listener: ContextVar[Listener | None] = ContextVar("heartbeat", default=None)


def beat(stepping: bool | None = None) -> None:
    """Tells the listener, if there is one, that training has made progress.

    `stepping` is True before ordinary steps, and False before slower work, such as compiling or saving, which gets a
    longer time limit. None keeps the current limit.
    """
    if listener := _listener.get():
        listener(stepping)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Sends the beats within the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
