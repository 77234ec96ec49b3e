"""Keeps the Python API from changing the process that calls it."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

RAY_LOGGERS = ("ray", "ray.tune", "ray.train", "ray.air")


@contextmanager
def environment_restored() -> Iterator[None]:
    """Restores the environment variables and warning filters, which libraries change even on import."""
    before = dict(os.environ)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


@contextmanager
def caller_state_restored() -> Iterator[None]:
    """Also restores what training sets in torch, and the levels of Optuna's and Ray's loggers."""
    with environment_restored():
        import torch

        threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
        excepthook = sys.excepthook
        levels = {name: logging.getLogger(name).level for name in ("optuna", *RAY_LOGGERS)}
        # Asking for a GPU's generator would start CUDA, so it is kept only if the caller has started that.
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        try:
            with torch.random.fork_rng(gpus):
                yield
        finally:
            torch.set_num_threads(threads)
            torch.backends.cudnn.benchmark = benchmark
            sys.excepthook = excepthook
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)
