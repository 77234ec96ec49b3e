"""Progress: a live table on a terminal, and plain lines in a pipe."""

import time
from statistics import fmean
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from distcl.cli.output import err, say
from distcl.report.escaping import printable
from distcl.report.wording import duration
from distcl.search.planner import SearchPlanner, describe
from distcl.training.dispatch import Planner, Work
from distcl.training.events import Started
from distcl.training.metrics import final_accuracy

ROWS_SHOWN = 12
QUIET_SECONDS = 60
"""In a pipe, a long task gets a line this often."""


class LiveView:
    def __init__(self, names_nodes: bool) -> None:
        self.names_nodes = names_nodes
        self._starts: dict[Work, Started] = {}
        self._live = Live(console=err, transient=True, refresh_per_second=2) if err.is_terminal else None
        self._planner: Planner | None = None
        self._told: dict[Work, tuple[int, int, bool]] = {}
        self._task_seconds: list[float] = []
        self._last_line = self._last_drawn = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
            self._live.update(Text("Starting", "dim"))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, planner: Planner) -> None:
        if planner is not self._planner:
            self._planner, self._task_seconds = planner, []
            self._told = {work: _standing(work) for work in planner.works}
            if resumed := [work for work in planner.works if work.scores.tasks]:
                done = sum(work.done for work in resumed)
                say(f"Resuming: {done} done, {len(resumed) - done} part done.")
        for work in planner.works:
            self._tell(planner, work)
        if self._live and time.monotonic() - self._last_drawn > 0.25:
            self._live.update(self._render(planner))
            self._last_drawn = time.monotonic()
        elif not self._live and time.monotonic() - self._last_line > QUIET_SECONDS:
            for work in planner.works:
                if step := work.progress:
                    self._line(f"{work.name}: task {step.task}, step {step.step}/{step.steps}, loss {step.loss:.3f}")

    def _tell(self, planner: Planner, work: Work) -> None:
        tasks, losses, failed = self._told.get(work, (0, 0, False))
        self._told[work] = _standing(work)
        if self.names_nodes and work.started and work.started is not self._starts.get(work):
            self._starts[work] = work.started
            self._line(f"{work.name} started on {', '.join(work.started.nodes)} ({work.started.device})")
        if work.failure and not failed:
            self._line(f"{work.name} failed. {work.failure.reason}", "red")
        elif work.losses > losses:
            self._line(f"{work.name} lost a worker, and resumes from its last stored state.", "yellow")
        if work.scores.tasks <= tasks:
            return
        if work.job and work.scores.history:
            self._task_seconds.append(work.scores.history[-1]["seconds"])
        accuracy = f"accuracy {final_accuracy(work.scores.matrix):.2f}"
        if work.done and len(planner.works) > 1:
            point = _point(planner, work)
            self._line(f"{work.name} complete, {accuracy}{f' ({point})' if point else ''}. {self._outlook(planner)}")
        elif work.job and (not self._live or len(planner.works) == 1):
            self._line(f"{work.name}: task {work.scores.tasks}/{work.tasks} done, {accuracy}")

    def _line(self, text: str, style: str = "") -> None:
        say(text, style)
        self._last_line = time.monotonic()

    def _outlook(self, planner: Planner) -> str:
        parts = []
        if isinstance(planner, SearchPlanner):
            parts.append(f"{sum(not trial.open for trial in planner.trials)}/{planner.budget} trials")
            complete = [trial.work for trial in planner.trials if trial.work.done]
            scores = {work.name: planner.score(work) for work in complete}
            if scores:
                parts.append(f"best so far {max(scores.values()):.2f} ({max(scores, key=scores.__getitem__)})")
        if self._task_seconds and (left := planner.planned_trainings()):
            running = max(1, sum(bool(work.job and work.started) for work in planner.works))
            parts.append(f"about {duration(left * fmean(self._task_seconds) / running)} left")
        return ", ".join(parts)

    def _render(self, planner: Planner) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for work in [work for work in planner.works if work.job][:ROWS_SHOWN]:
            step = work.progress
            done = work.scores.tasks + (step.step / step.steps if step else 0)
            state = f"task {min(work.scores.tasks + 1, work.tasks)}/{work.tasks}" if work.started else "queued"
            accuracy = f"{final_accuracy(work.scores.matrix):.1f}%" if work.scores.tasks else ""
            cells = (state, accuracy, _point(planner, work))
            table.add_row(
                Text(printable(work.name), no_wrap=True), ProgressBar(work.tasks, done, 20), *map(Text, cells)
            )
        return Group(table, Text(self._outlook(planner), "bold"))


def _standing(work: Work) -> tuple[int, int, bool]:
    return work.scores.tasks, work.losses, work.failure is not None


def _point(planner: Planner, work: Work) -> str:
    trials = planner.trials if isinstance(planner, SearchPlanner) else []
    return next((printable(describe(trial.point)) for trial in trials if trial.work is work), "")
