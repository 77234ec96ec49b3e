"""Fixtures import what they need, since the process that hands tests to the workers loads this file too."""

import gc
import os
import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection():
    gc.set_threshold(0)  # collection imports much and frees nothing


def pytest_collection_finish():
    """Otherwise every full garbage collection would walk through all that torch and Ray have imported."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Hands out groups and tests of clusters first, so that no worker ends alone on a long test."""

    def is_long(item):
        return bool(item.get_closest_marker("xdist_group")) or item.path.parent.name in ("cluster", "launch")

    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=is_long, reverse=True)


@pytest.fixture(autouse=True)
def brief_estimates(monkeypatch):
    monkeypatch.setattr("distcl.costs.timing.SECONDS_TIMED", 0.05)
    monkeypatch.setattr("distcl.costs.timing.SAMPLE_SECONDS", 0.02)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    whole_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own  # so that CIFAR-100 is decoded once
    os.environ["DISTCL_CACHE"] = str(whole_run / "cache")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """As a trial has, so that results can be compared bit for bit."""
    import scipy.linalg  # noqa: F401  (only libraries that are loaded can be limited)
    import threadpoolctl
    import torch

    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1, "blas")  # its threads spin while the other worker holds their core


@pytest.fixture(scope="session", autouse=True)
def cheap_commands():
    """Spares the commands that run in this process two costs on which no result depends."""
    import typer.main

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which still refuses a closed file
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture
def improve_presets(monkeypatch):
    """Returns a function that changes every preset as a later release might, also turning a new setting on."""
    from distcl.config.presets import preset_values
    from distcl.experiment import resolved_config

    changes = {"train.epochs": 2, "train.momentum": 0.5, "train.nesterov": True}
    return lambda: monkeypatch.setattr(resolved_config, "preset_values", lambda *names: preset_values(*names) | changes)


@pytest.fixture
def pretend(monkeypatch):
    """Returns a function that gives this process pretend GPUs, such as "L4", until the test ends."""
    from distcl.distributed.devices import gpu_fault
    from distcl.training import fast_paths, fastest_path
    from pretend_cuda import pretend_gpus

    monkeypatch.setattr(fast_paths, "_faults", {})
    monkeypatch.setattr("torch.backends.cudnn.benchmark", False)  # which a job on a GPU sets
    for forget in (gpu_fault.cache_clear, fastest_path._timings.clear):
        forget()
    with ExitStack() as stack:
        stack.callback(gpu_fault.cache_clear)
        yield lambda *cards: stack.enter_context(pretend_gpus(*cards))


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch, request):
    """Emptied if the test passes. Once the files have reached the disk, deleting a whole run's takes minutes."""
    monkeypatch.chdir(tmp_path)
    failures = request.session.testsfailed
    yield
    monkeypatch.undo()  # the test may have replaced what deletes files
    if request.session.testsfailed == failures and tmp_path.is_dir():
        for path in tmp_path.iterdir():  # the folder stays, since pytest would give its name to another test
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
