import gc
import os

import pytest
import torch
from hypothesis import settings

from distcl.config.presets import preset_values
from distcl.costs import timing
from distcl.experiment import resolved_config

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """Otherwise every full garbage collection would walk through all that torch and Ray have imported."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def brief_estimates(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS_TIMED", 0.2)
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 0.05)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    whole_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own  # so that CIFAR-100 is decoded once
    os.environ["DISTCL_CACHE"] = str(whole_run / "cache")
    torch.set_num_threads(1)  # as a trial has, so that results can be compared bit for bit


@pytest.fixture
def improve_presets(monkeypatch):
    """Returns a function that changes every preset as a later release might, also turning a new setting on."""
    changes = {"train.epochs": 2, "train.momentum": 0.5, "train.nesterov": True}
    return lambda: monkeypatch.setattr(resolved_config, "preset_values", lambda *names: preset_values(*names) | changes)


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
