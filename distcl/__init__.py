"""Tune and train continual-learning image classifiers. The names in `__all__` are the public interface."""

import importlib
from typing import TYPE_CHECKING

from distcl.caller_state import environment_restored

if TYPE_CHECKING:
    from distcl.api import compare, extend, read, remove, rename, train, tune
    from distcl.config.settings import MethodSettings
    from distcl.errors import DistclError, InputError
    from distcl.inference.evaluating import EvaluationResult, evaluate
    from distcl.inference.onnx_export import export_onnx
    from distcl.inference.predicting import Classifier, Prediction, load
    from distcl.methods.base import Method
    from distcl.methods.task import Batch, BatchIndices, Phase, Task
    from distcl.models.layers import Backbone, NetworkSettings
    from distcl.report.comparison import ComparisonResult
    from distcl.search.results import StudyResult, TrialResult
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
_MODULES = {
    "Backbone": "models.layers",
    "Batch": "methods.task",
    "BatchIndices": "methods.task",
    "Classifier": "inference.predicting",
    "ComparisonResult": "report.comparison",
    "DistclError": "errors",
    "EvaluationResult": "inference.evaluating",
    "InputError": "errors",
    "Method": "methods.base",
    "MethodSettings": "config.settings",
    "NetworkSettings": "models.layers",
    "Phase": "methods.task",
    "Prediction": "inference.predicting",
    "RunResult": "store.result",
    "StudyResult": "search.results",
    "Task": "methods.task",
    "TrialResult": "search.results",
    "compare": "api",
    "evaluate": "inference.evaluating",
    "export_onnx": "inference.onnx_export",
    "extend": "api",
    "load": "inference.predicting",
    "read": "api",
    "remove": "api",
    "rename": "api",
    "train": "api",
    "tune": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'distcl' has no attribute {name!r}")
    with environment_restored():
        return getattr(importlib.import_module(f"distcl.{_MODULES[name]}"), name)
