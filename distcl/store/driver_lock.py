"""Lets only one driver write to a folder at a time. The lock is released however that process ends."""

import math
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from distcl.errors import NOTES, InputError, StorageError
from distcl.store.folder import Folder
from distcl.store.formats import LOCK

HEARTBEAT_SECONDS = 5.0
VALID_BEATS = 12
"""A holder that has not renewed its lease for this long stops writing. A virtual machine may pause for half that."""
MISSED_BEATS = 14
"""A successor waits this long. The difference lets an upload that was under way finish first."""


def driver_lock(folder: Folder) -> AbstractContextManager[None]:
    return _lease(folder) if folder.remote else _file_lock(folder)


def is_live(folder: Folder) -> bool:
    if folder.remote:
        beat = re.match(rb"\d+(\.\d+)?", folder.read(LOCK) or b"")
        return beat is not None and time.time() - float(beat[0]) < HEARTBEAT_SECONDS * VALID_BEATS
    if is_foreign_lock(folder):
        return False
    try:
        with FileLock(folder.path / LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False


def is_foreign_lock(folder: Folder) -> bool:
    """Whether the lock's name is taken by a file of the user's, which locking would empty. Locks are never recorded."""
    content = folder.read(LOCK) or b""
    return bool(content) and not re.fullmatch(rb"\d+\.\d+ [0-9a-f]{32}", content)


def _in_use(folder: Folder) -> InputError:
    return InputError(f"Another distcl is working in {folder}. Watch it with `distcl status`, or stop it first.")


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    lock = FileLock(folder.path / LOCK, timeout=1)  # `is_live` holds it for an instant
    try:
        lock.acquire()
    except Timeout as error:
        raise _in_use(folder) from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@dataclass
class _Lease:
    """Object stores have no locks, so the holder rewrites a file at every heartbeat."""

    folder: Folder
    holder: str
    expires: float = math.inf
    """Measured by the wall clock, because the monotonic one stands still while a machine sleeps."""

    def __reduce__(self) -> tuple[type, tuple[Folder, str]]:
        return _Lease, (self.folder, self.holder)  # a worker's copy is never renewed, so it goes by the file alone

    def write(self) -> None:
        began = time.time()
        # Always of one length, because a reader asks for the size first and for the content afterwards.
        self.folder.put(LOCK, f"{began:.3f} {self.holder}".encode())
        if time.time() <= self.expires:  # a lease that has run out stays so
            self.expires = began + HEARTBEAT_SECONDS * VALID_BEATS

    def is_held(self) -> bool:
        return self.holder.encode() in (self.folder.read(LOCK) or b"") and time.time() <= self.expires

    def require(self) -> None:
        if not self.is_held():
            raise StorageError(
                f"This command stalled or was cut off for too long, and has lost its lease on {self.folder}. "
                "It has stopped writing, since another may be working there. Run it again to resume."
            )


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """If the file does not change for MISSED_BEATS heartbeats, its holder has died and the lease can be taken."""
    if (found := folder.read(LOCK)) is not None:
        NOTES.warning(
            f"Waiting up to {HEARTBEAT_SECONDS * MISSED_BEATS:.0f} s for an earlier lease on {folder} to end."
        )
        for _ in range(MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if folder.read(LOCK) not in (found, None):
                raise _in_use(folder)
    outer_fence, stop = folder.fence, threading.Event()
    lease = _Lease(Folder(folder.location, outer_fence), uuid.uuid4().hex)

    def keep_beating() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(StorageError):  # the driver's own writes will report a lasting fault
                lease.require()
                lease.write()

    try:
        lease.write()
    except StorageError as error:
        raise InputError(str(error)) from error
    time.sleep(HEARTBEAT_SECONDS / 5)  # of two drivers that start together, the later writer wins
    if not lease.is_held():
        raise _in_use(folder)
    heartbeat = threading.Thread(target=keep_beating, daemon=True)
    heartbeat.start()
    folder.fence = lease.require
    try:
        yield
    finally:
        stop.set()
        heartbeat.join()
        folder.fence = outer_fence
        with suppress(StorageError):  # a lease that is left behind runs out
            lease.require()
            lease.folder.remove(LOCK)
