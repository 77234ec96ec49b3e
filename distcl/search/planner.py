"""What every kind of search does: it keeps a run for each point, and records the results in the study."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from optuna.trial import FrozenTrial, TrialState

from distcl.config.keys import Values
from distcl.errors import InputError
from distcl.experiment.experiment import Experiment
from distcl.metrics import OBJECTIVES, Scores
from distcl.scheduling.events import Failure
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.search.budget import tasks_affordable, verdict_allowance
from distcl.search.intervals import effective_images, score_interval
from distcl.search.options import MAX_TRIALS, SearchOptions
from distcl.search.points import Points, describe
from distcl.search.samplers import planned_points, trial_budget
from distcl.search.space import Point
from distcl.search.study import Study
from distcl.store.folder import Folder
from distcl.store.journal import Usage

COMMIT_SECONDS = 1
"""The journal may lag by this much. Scores are stored with the states, so a kill loses none."""


@dataclass(eq=False)
class Trial:
    point: Point
    run: ScheduledRun
    competes: bool
    """Whether it lies in this launch's space, and so may win."""
    number: int = -1
    """Its number in the study. It is -1 until it is entered there, which a race does only when it starts it."""
    open: bool = True
    is_included: bool = False
    """Whether this launch has drawn it."""

    def set_number(self, number: int) -> None:
        self.number, self.run.own_name = number, f"trial {number}"


class SearchPlanner(Planner):
    """Subclasses choose the points, and how far each may go."""

    def __init__(self, points: Points, options: SearchOptions, folder: Folder, empty: bool = False) -> None:
        """Writes nothing until `start` is called, so it also serves to check a search and to preview it.

        `empty` ignores the folder's trials, to preview a search that will delete them.
        """
        super().__init__()
        self.points, self.base, self.space = points, points.start, points.space
        self.options, self.folder = options, folder
        self.objective = options.objective
        self.study = Study(folder, empty)
        self.trial_count = trial_budget(self.space, options)
        self.usage = Usage() if empty else Usage.read(folder)
        self.trials: list[Trial] = []
        """The trials of this launch's space. The study may also hold trials of earlier spaces."""
        self.trial_of: dict[ScheduledRun, Trial] = {}
        """For the trials of this space and of earlier ones."""
        self.leaders: list[ScheduledRun] = []
        """The complete trials whose last states are kept, best first."""
        self.unaffordable: set[ScheduledRun] = set()
        """The runs that the budget of hours does not pay for."""
        self.on_record: Callable[[Trial], None] = lambda trial: None
        # Planned points are drawn anew by each launch, and proposals are not.
        self._impossible_before = self.study.notes.get("impossible", 0) if options.is_adaptive else 0
        points.impossible = {}
        self._hours_written = self.usage.hours
        self._deadline = self._next_commit = math.inf
        self._by_config: dict[str, Trial] = {}
        for stored in self.study.trials():
            self._load(stored)
        self._plan()
        outside = [trial.number for trial in self.trial_of.values() if not trial.competes]
        self.study.note_space(outside, list(self.space.seeds))

    def _planned_points(self) -> list[Point]:
        points = planned_points(self.points, self.options, self._by_config.keys())
        self.trial_count = self.trial_count if self.options.is_adaptive else len(points)
        return points

    def _need_a_trial(self) -> None:
        if not self.trials:
            point, cause = next(iter(self.points.impossible.items()))
            raise InputError(f"No point of {self.space.origin} can be trained. At the point {point}: {cause}")

    def _plan(self) -> None:
        raise NotImplementedError

    def start(self) -> None:
        self._next_commit = 0
        if self.usage.hours:
            self.usage.write(self.folder)  # it may have been read from its backup
        if self.options.minutes:
            self._deadline = time.time() + 60 * self.options.minutes

    def finish(self) -> None:
        """Called once no job is left."""

    def commit(self, only_if_due: bool = False) -> None:
        if only_if_due and time.monotonic() < self._next_commit:
            return
        if self.usage.hours > self._hours_written:
            self.usage.write(self.folder)
            self._hours_written = self.usage.hours
        if (impossible := self._impossible_before + len(self.points.impossible)) or "impossible" in self.study.notes:
            self.study.set_note("impossible", impossible)
        self.study.journal.commit()
        self._next_commit = time.monotonic() + COMMIT_SECONDS

    def pinned_states(self, run: ScheduledRun) -> set[str]:
        """Each task 1 that a wider search could share, and the best trials' last states, for the report."""
        config, keys = run.experiment.config, run.experiment.keys
        shareable = run in self.trial_of and config.method.idle_settings(config.settings, 1)
        return ({keys[0]} if shareable else set()) | ({run.final_key} if run in self.leaders else set())

    @property
    def finalists(self) -> int:
        """How many of the best trials are run on further seeds."""
        return MAX_TRIALS if len(self.space.seeds) > 1 else self.options.confirm or 0

    def rerun_trainings(self) -> int:
        """The task trainings on further seeds that `planned_trainings` cannot foresee."""
        return 0

    def experiment_of(self, point: Point) -> Experiment:
        try:
            return self.points.experiment_of(point)
        except InputError as error:
            raise InputError(f"At the point {describe(point)}: {error}") from error

    def run_numbered(self, number: int) -> ScheduledRun:
        return next(run for run, trial in self.trial_of.items() if trial.number == number)

    def run_of(self, name: str, point: Point, experiment: Experiment, folder: Folder) -> ScheduledRun:
        tasks = min(len(experiment.keys), self.options.first_tasks or len(experiment.keys))
        return ScheduledRun(name, experiment, folder, tasks, until=0, keeps_result=False, logs=False, params=point)

    def score(self, run: ScheduledRun) -> float:
        return OBJECTIVES[self.objective](run.scores.matrix)

    def images(self, run: ScheduledRun) -> float:
        return effective_images(run.experiment.stream.scored_group_counts[: run.tasks], self.objective)

    def _tasks_affordable(self) -> float:
        """Within the budget of hours, after the verdict's share has been set aside."""
        if not (hours := self.options.hours):
            return math.inf
        left = tasks_affordable(hours, self.usage)
        return max(0, left - verdict_allowance(self.options, self.trials[0].run.tasks, self.usage.tasks + left))

    def _load(self, stored: FrozenTrial) -> None:
        trial, outcome = self._trial_at(stored.user_attrs["point"]), stored.user_attrs.get("outcome", {})
        trial.set_number(stored.number)
        trial.open = not stored.state.is_finished()
        trial.run.scores = Scores(outcome.get("matrix", []))
        if stored.state == TrialState.FAIL:
            trial.run.failure = Failure(outcome["failure"], outcome["reason"])

    def _trial_at(self, point: Point) -> Trial:
        experiment, key = self.experiment_of(point), self.points.name_of(point)
        if key not in self._by_config:
            run = self.add(self.run_of(describe(point), point, experiment, self.folder))
            self._by_config[key] = self.trial_of[run] = Trial(point, run, self.points.contains(point))
        return self._by_config[key]

    def _include(self, trial: Trial) -> None:
        self.trials.append(trial)
        trial.is_included = True
        self.changed[trial.run] = None
        # Divergence would only repeat. Other failures may have been the machine's or the environment's.
        if trial.run.failure and trial.run.failure.kind != "diverged":
            trial.run.failure = None

    def _enter(self, trial: Trial) -> None:
        if trial.number < 0:
            params, distributions = self.space.encode(trial.point), self.space.stored_distributions(trial.point)
            trial.set_number(self.study.add(params, distributions, {"point": trial.point}))

    def _rerun(self, trial: Trial, step: int) -> ScheduledRun:
        """On a later seed, which all trials share."""
        seed = self.space.seeds[step] if self.space.seeds else (self.base.settings.seed + step) % 2**32
        point = trial.point | {"seed": seed}
        return self.add(
            self.run_of(f"trial {trial.number}, seed {seed}", point, self.experiment_of(point), self.folder)
        )

    def _set_leaders(self, runs: list[ScheduledRun]) -> None:
        self.changed |= dict.fromkeys(run for run in self.leaders + runs if (run in runs) != (run in self.leaders))
        self.leaders = runs

    def _record(self, trial: Trial, pruned: bool) -> bool:
        """Returns whether the trial has just ended."""
        run = trial.run
        if not trial.open:
            reopened = run.needs_job or (run.done and self.study.trial(trial.number).state != TrialState.COMPLETE)
            if not reopened:
                return False
            trial.set_number(self.study.reopen(trial.number))
            trial.open = True
        if not (run.started or run.done or run.failure or pruned):
            return False
        matrix, objective = run.scores.matrix, OBJECTIVES[self.objective]
        curve = [objective(matrix[:task]) for task in range(1, len(matrix) + 1)]
        outcome: Values = {"matrix": matrix}
        if run.done:
            state = TrialState.COMPLETE
            outcome["images"] = sum(run.experiment.stream.scored_counts[: run.tasks])
            outcome["interval"] = score_interval(curve[-1], self.images(run))
            outcome["loss"] = run.scores.history[-1].get("loss") if run.scores.history else None
        elif run.failure:
            state = TrialState.FAIL
            outcome |= {"failure": run.failure.kind, "reason": run.failure.reason}
        elif pruned:
            state = TrialState.PRUNED
        else:
            if self.study.advance(trial.number, curve):
                self.on_record(trial)
            return False
        self.study.finish(trial.number, state, curve, outcome)
        trial.open = False
        for note in ("seed_scores", "estimates", "verdict"):  # the top may have changed
            self.study.set_note(note, {})
        self.on_record(trial)
        return True
