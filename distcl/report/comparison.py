"""The figures of a comparison, and its table as Markdown, LaTeX and CSV."""

from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TYPE_CHECKING, TypedDict

from distcl.errors import InputError
from distcl.json_types import Values
from distcl.report.escaping import latex_text, markdown_text, to_csv
from distcl.store.file_names import RESULT
from distcl.store.folder import Folder
from distcl.store.manifest import read_manifest
from distcl.store.result import RunResult

if TYPE_CHECKING:
    from pandas import DataFrame

    from distcl.search.published import Published

METRICS = {
    "final_accuracy": "Final",
    "average_accuracy": "Average",
    "task_il_accuracy": "Task-IL",
    "forgetting": "Forgetting",
}


class Spread(TypedDict):
    mean: float | None
    deviation: float | None
    """The sample standard deviation, so null for one seed."""
    values: list[float]


@dataclass(frozen=True)
class MethodResult:
    method: str
    seeds: list[int]
    """Those that finished. `runs` and each metric's `values` follow their order."""
    runs: list[str]
    """Folders within the comparison's."""
    metrics: dict[str, Spread]
    """For each of METRICS."""
    parameters: int | None
    tuned: Values | None
    published: "Published | None"
    failures: list[str]
    revision: int = 1


@dataclass(frozen=True)
class ComparisonResult:
    out: str
    methods: list[MethodResult]

    def to_dataframe(self) -> "DataFrame":
        """A row for each finished run: its method, seed and test figures."""
        from pandas import DataFrame

        rows = [
            [each.method, seed, *(_value(each.metrics[name], index) for name in METRICS), each.parameters]
            for each in self.methods
            for index, seed in enumerate(each.seeds)
        ]
        frame = DataFrame(rows, columns=["method", "seed", *METRICS, "parameters"])
        return frame.astype(dict.fromkeys(METRICS, float))


def _value(metric: Spread, index: int) -> float | None:
    return metric["values"][index] if metric["values"] else None  # one task has no forgetting


def summarise(runs: list[RunResult]) -> dict[str, Spread]:
    summary: dict[str, Spread] = {}
    for name in METRICS:
        figures = (fmean(run.task_il_matrix[-1]) if name == "task_il_accuracy" else getattr(run, name) for run in runs)
        values = [value for value in figures if value is not None]
        summary[name] = {
            "mean": fmean(values) if values else None,
            "deviation": stdev(values) if len(values) > 1 else None,
            "values": values,
        }
    return summary


def read_comparison(folder: Folder) -> ComparisonResult:
    read_manifest(folder, "comparison")
    document = folder.read_json(RESULT)
    if document is None:
        raise InputError(f"The comparison in {folder} has not finished. Rerun its command to resume it.")
    return ComparisonResult(folder.location, [MethodResult(**method) for method in document["methods"]])


def _spread(metric: Spread) -> str:
    if metric["mean"] is None:
        return "n/a"
    return f"{metric['mean']:.2f}" + ("" if metric["deviation"] is None else f" ± {metric['deviation']:.2f}")


def _published(figures: "Published | None") -> str:
    if figures is None:
        return ""
    average = f", average {figures['average_accuracy']:.2f}" if figures["average_accuracy"] else ""
    return f"{figures['final_accuracy']:.2f}{average} ({figures['source']})"


def table(comparison: ComparisonResult) -> list[list[str]]:
    """The heading, then a row for each method."""
    rows = [["Method", *METRICS.values(), "Parameters", "Seeds", "Published final"]]
    for each in comparison.methods:
        seeds = f"{len(each.seeds)}" + (f" ({len(each.failures)} failed)" if each.failures else "")
        spreads = [_spread(each.metrics[name]) for name in METRICS]
        rows.append(
            [
                each.method,
                *spreads,
                f"{each.parameters:,}" if each.parameters else "n/a",
                seeds,
                _published(each.published),
            ]
        )
    return rows if any(each.published for each in comparison.methods) else [row[:-1] for row in rows]


def as_markdown(comparison: ComparisonResult) -> str:
    heading, *rows = [[markdown_text(cell) for cell in row] for row in table(comparison)]
    rule = ["---", *["---:"] * (len(heading) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def as_latex(comparison: ComparisonResult) -> str:
    rows = table(comparison)
    heading, *lines = [" & ".join(latex_text(cell) for cell in row) + r" \\" for row in rows]
    opening = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([opening, r"\hline", heading, r"\hline", *lines, r"\hline", r"\end{tabular}", ""])


def as_csv(comparison: ComparisonResult) -> str:
    columns = [(name, part) for name in METRICS for part in ("mean", "deviation")]
    published = ("final_accuracy", "average_accuracy", "source")
    heading = [
        "method",
        *map("_".join, columns),
        "parameters",
        "seeds",
        "failed",
        *(f"published_{p}" for p in published),
    ]
    rows = [
        [
            each.method,
            *(each.metrics[name].get(part) for name, part in columns),
            each.parameters,
            len(each.seeds),
            len(each.failures),
            *(each.published.get(part) if each.published else None for part in published),
        ]
        for each in comparison.methods
    ]
    return to_csv([heading, *rows])
