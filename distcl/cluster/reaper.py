"""Ends an embedded Ray's processes when their driver is gone: python reaper.py SCRATCH_FOLDER.

After a SIGKILL of the driver, Ray's workers would stay for minutes and hold their GPUs. The driver holds this
process's standard input open. However the driver ends, that input closes, and this process then cleans up.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def belongs_to(process: psutil.Process, scratch: str) -> bool:
    """Most of Ray's processes have the folder on their command line. Workers rename themselves, but log to it."""
    with suppress(psutil.Error):
        words = process.cmdline()
        if words and words[0].startswith("ray::"):
            return any(f"{scratch}/" in file.path for file in process.open_files())
        return any(word.startswith("--") and f"{scratch}/" in word for word in words)
    return False


def clean_up(scratch: str) -> None:
    while found := [process for process in psutil.process_iter() if belongs_to(process, scratch)]:
        for process in found:
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
        psutil.wait_procs(found, timeout=0.2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clean_up(sys.argv[1])
