"""Tune and train continual-learning image classifiers. The names in `__all__` are the public interface."""

import importlib
from typing import TYPE_CHECKING

from distcl.caller_state import environment_restored

if TYPE_CHECKING:
    from distcl.api.evaluating import EvaluationResult, evaluate
    from distcl.api.functions import compare, train, tune
    from distcl.api.onnx_export import export_onnx
    from distcl.api.predicting import Classifier, Prediction, load
    from distcl.api.reading import read
    from distcl.api.run_functions import extend, remove, rename
    from distcl.config.settings import MethodSettings
    from distcl.errors import DistclError, InputError
    from distcl.methods.base import Method
    from distcl.methods.task import Batch, BatchIndices, Phase, Task
    from distcl.models.layers import Backbone, NetworkSettings
    from distcl.report.comparison import ComparisonResult
    from distcl.search.results import StudyResult, TrialResult
    from distcl.store.result import RunResult

__version__ = "0.1.0"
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
    "Classifier": "api.predicting",
    "ComparisonResult": "report.comparison",
    "DistclError": "errors",
    "EvaluationResult": "api.evaluating",
    "InputError": "errors",
    "Method": "methods.base",
    "MethodSettings": "config.settings",
    "NetworkSettings": "models.layers",
    "Phase": "methods.task",
    "Prediction": "api.predicting",
    "RunResult": "store.result",
    "StudyResult": "search.results",
    "Task": "methods.task",
    "TrialResult": "search.results",
    "compare": "api.functions",
    "evaluate": "api.evaluating",
    "export_onnx": "api.onnx_export",
    "extend": "api.run_functions",
    "load": "api.predicting",
    "read": "api.reading",
    "remove": "api.run_functions",
    "rename": "api.run_functions",
    "train": "api.functions",
    "tune": "api.functions",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'distcl' has no attribute {name!r}")
    with environment_restored():
        return getattr(importlib.import_module(f"distcl.{_MODULES[name]}"), name)
