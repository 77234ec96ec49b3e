"""Lets independent pieces of work, such as the cells of a table, share the workers."""

from collections.abc import Iterator, Mapping

from distcl.scheduling.planner import Planner, ScheduledRun


class SideBySide(Planner):
    """Each piece is a series of planners, such as a search and then its winner's runs. None waits for another piece."""

    def __init__(self, pieces: Mapping[str, Iterator[Planner]]) -> None:
        super().__init__()
        self._pieces = pieces
        self._current = {name: next(planners) for name, planners in pieces.items()}
        self._planner_of: dict[ScheduledRun, Planner] = {}
        self._collect_changes()

    def planner_of(self, run: ScheduledRun) -> Planner:
        return self._planner_of[run]

    def review(self, runs: list[ScheduledRun]) -> None:
        for planner in self._current.values():
            if own := [run for run in runs if self._planner_of[run] is planner]:
                planner.review(own)
        self._collect_changes()

    def add_runs(self) -> None:
        for name in list(self._current):
            while name in self._current and _is_finished(self._current[name]):
                if following := next(self._pieces[name], None):
                    self._current[name] = following
                else:
                    del self._current[name]
        self._collect_changes()

    def pinned_states(self, run: ScheduledRun) -> set[str]:
        return self._planner_of[run].pinned_states(run)

    def planned_trainings(self) -> int:
        return sum(planner.planned_trainings() for planner in self._current.values())

    def later_trainings(self) -> int:
        return sum(planner.later_trainings() for planner in self._current.values())

    def _collect_changes(self) -> None:
        for name, planner in self._current.items():
            for run in planner.take_changed():
                if run not in self._planner_of:
                    self._planner_of[self.add(run)], run.part_of = planner, name
                self.changed[run] = None


def _is_finished(planner: Planner) -> bool:
    planner.add_runs()
    return not planner.changed and not any(run.job or run.needs_job for run in planner.runs)
