"""`distcl.read`: stored results, without training."""

import os

from distcl.report.comparison import ComparisonResult, read_comparison
from distcl.search.results import StudyResult, read_study
from distcl.store.folder import Folder
from distcl.store.manifest import read_manifest
from distcl.store.result import RunResult, read_result


def read(location: str | os.PathLike[str]) -> StudyResult | RunResult | ComparisonResult:
    """The results in a folder or at a URI, as `distcl status --json` gives them."""
    folder = Folder(os.fspath(location))
    kind = read_manifest(folder, "study", "run", "comparison").kind
    if kind == "study":
        return read_study(folder)
    return read_result(folder) if kind == "run" else read_comparison(folder)
