"""The Python API leaves its caller's process as it found it."""

import json
import os
import platform
import subprocess
import sys

import optuna
import pytest
import torch

import distcl
from distcl.caller_state import caller_state_restored
from helpers import search

PROGRAM = """
import ctypes, json, os, platform, warnings
import torch

def maps_large_blocks():
    "glibc maps a large block on its own, unless its threshold has been raised."
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    block = libc.malloc(2**29)
    is_mapped = bool(ctypes.c_size_t.from_address(block - 8).value & 2)
    libc.free(block)
    return is_mapped

def snapshot():
    return {
        "environment": dict(os.environ),
        "filters": repr(warnings.filters),
        "threads": torch.get_num_threads(),
        "generator": torch.get_rng_state().tolist(),
        "allocator": platform.libc_ver()[0] == "glibc" and maps_large_blocks(),
    }

torch.set_num_threads(3)
before = snapshot()
import distcl
run = distcl.train("digits", preset="smoke", cpus_per_worker=1, gpus_per_worker=0)
distcl.load(run.out)
print(json.dumps([before, snapshot()]))
"""


def test_train_and_load_change_nothing_in_a_new_process():
    before, after = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env={"PATH": "", **needed()}))
    assert before["allocator"] == (platform.libc_ver()[0] == "glibc")
    assert after == before


def needed():
    """No more than this, since what the tests' own imports have set would hide a change."""
    return {name: os.environ[name] for name in ("DISTCL_CACHE", "HOME") if name in os.environ}


def test_optunas_verbosity_is_restored_after_a_search():
    optuna.logging.set_verbosity(optuna.logging.INFO)
    with caller_state_restored():
        search({"method.alpha": [1]})
        assert optuna.logging.get_verbosity() == optuna.logging.ERROR
    assert optuna.logging.get_verbosity() == optuna.logging.INFO


def test_the_cudnn_flag_that_a_gpu_job_sets_is_restored_even_after_an_error(monkeypatch):
    flags = []

    def stop(*arguments):
        flags.append(torch.backends.cudnn.benchmark)
        raise KeyboardInterrupt

    # Far enough into a job for it to have seen a GPU, and no further.
    monkeypatch.setattr("distcl.scheduling.executor.local_device", lambda use_gpu: torch.device("cuda"))
    monkeypatch.setattr("distcl.scheduling.job.learn", stop)
    with pytest.raises(KeyboardInterrupt):
        distcl.train("digits", preset="smoke")
    assert (flags, torch.backends.cudnn.benchmark) == ([True], False)
