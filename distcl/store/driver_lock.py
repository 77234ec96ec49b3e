"""Lets only one driver write to a folder at a time. The lock is released however that process ends."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from distcl.errors import InputError, StorageError
from distcl.store.file_names import LOCK
from distcl.store.folder import Folder

HEARTBEAT_SECONDS = 5.0
MISSED_BEATS = 4


def driver_lock(folder: Folder) -> AbstractContextManager[None]:
    return _lease(folder) if folder.remote else _file_lock(folder)


def is_live(folder: Folder) -> bool:
    if folder.remote:
        beat = folder.read(LOCK)
        return beat is not None and time.time() - float(beat.split()[0]) < HEARTBEAT_SECONDS * MISSED_BEATS
    try:
        with FileLock(folder.path / LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False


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


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Object stores have no locks, so the holder rewrites a file at every heartbeat.

    If the file does not change for MISSED_BEATS heartbeats, its holder has died and the lease can be taken.
    """
    if (found := folder.read(LOCK)) is not None:
        for _ in range(MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if folder.read(LOCK) not in (found, None):
                raise _in_use(folder)
    holder, stop = uuid.uuid4().hex, threading.Event()

    def beat() -> None:
        folder.write(LOCK, f"{time.time()} {holder}".encode())

    def keep_beating() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(StorageError):  # the driver's own writes will report a lasting fault
                beat()

    try:
        beat()
    except StorageError as error:
        raise InputError(str(error)) from error
    time.sleep(HEARTBEAT_SECONDS / 5)  # of two drivers that start together, the later writer wins
    if holder.encode() not in (folder.read(LOCK) or b""):
        raise _in_use(folder)
    heartbeat = threading.Thread(target=keep_beating, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        stop.set()
        heartbeat.join()
        folder.delete(LOCK)
