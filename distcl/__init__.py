"""Tune and train continual-learning image classifiers. The names in `__all__` are the public interface."""

import importlib
from typing import TYPE_CHECKING

from distcl.caller_state import environment_restored

if TYPE_CHECKING:
    from distcl.api import compare, extend, read, remove, rename, train, tune
    from distcl.config.searched import Searched
    from distcl.config.settings import MethodSettings
    from distcl.errors import DistclError, InputError
    from distcl.inference.evaluating import EvaluationResult, evaluate
    from distcl.inference.onnx_export import export_onnx
    from distcl.inference.predicting import Classifier, Prediction, load
    from distcl.methods.base import Method
    from distcl.methods.task import Batch, BatchIndices, Phase, Task
    from distcl.models.layers import Backbone, NetworkSettings
    from distcl.report.comparison import ComparisonResult
    from distcl.search.results import StudyResult
    from distcl.search.summary import TrialResult
    from distcl.store.result import RunResult

__version__ = "0.5.0"
"""Its second number is the format of the stored files."""
__all__ = [
    "Backbone",
    "Batch",
    "BatchIndices",
    "Classifier",
    "ComparisonResult",
    "DistclError",
    "EvaluationResult",
    "InputError",
    "Method",
    "MethodSettings",
    "NetworkSettings",
    "Phase",
    "Prediction",
    "RunResult",
    "Searched",
    "StudyResult",
    "Task",
    "TrialResult",
    "compare",
    "evaluate",
    "export_onnx",
    "extend",
    "load",
    "read",
    "remove",
    "rename",
    "train",
    "tune",
]

# Imported on first use, because torch takes seconds and `distcl --help` must not.
_NAMES_IN = {
    "api": ("compare", "extend", "read", "remove", "rename", "train", "tune"),
    "config.searched": ("Searched",),
    "config.settings": ("MethodSettings",),
    "errors": ("DistclError", "InputError"),
    "inference.evaluating": ("EvaluationResult", "evaluate"),
    "inference.onnx_export": ("export_onnx",),
    "inference.predicting": ("Classifier", "Prediction", "load"),
    "methods.base": ("Method",),
    "methods.task": ("Batch", "BatchIndices", "Phase", "Task"),
    "models.layers": ("Backbone", "NetworkSettings"),
    "report.comparison": ("ComparisonResult",),
    "search.results": ("StudyResult",),
    "search.summary": ("TrialResult",),
    "store.result": ("RunResult",),
}


def __getattr__(name: str) -> object:
    for module, names in _NAMES_IN.items():
        if name in names:
            with environment_restored():
                return getattr(importlib.import_module(f"distcl.{module}"), name)
    raise AttributeError(f"module 'distcl' has no attribute {name!r}")
