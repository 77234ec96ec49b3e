"""Schedules a run for each point of a search space, and records the results in the study."""

import math
import time
from dataclasses import dataclass

from optuna.trial import FrozenTrial, TrialState

from distcl.config.abbreviation import short_key, short_value
from distcl.errors import InputError
from distcl.hashing import digest
from distcl.json_types import Values
from distcl.methods.resolved_config import ResolvedConfig, as_layer
from distcl.metrics import Matrix, Scores, average_accuracy, final_accuracy
from distcl.scheduling.events import Failure
from distcl.scheduling.planner import Planner, ScheduledRun, trainings_left
from distcl.search.bracket import Bracket
from distcl.search.budget import fund, tasks_affordable
from distcl.search.options import Objective, SearchOptions
from distcl.search.results import rank
from distcl.search.samplers import planned_points, propose, trial_budget
from distcl.search.space import Point, Space
from distcl.search.study import Study
from distcl.store.folder import Folder
from distcl.store.usage import Usage
from distcl.training.experiment import Experiment, Experiments

COMMIT_SECONDS = 1
"""The journal may lag by this much. Scores are stored with the states, so a kill loses none."""
TPE_BRACKET = 16
OBJECTIVES = {"final": final_accuracy, "average": average_accuracy}


def objective_curve(matrix: Matrix, objective: Objective) -> list[float]:
    return [OBJECTIVES[objective](matrix[:task]) for task in range(1, len(matrix) + 1)]


def describe(point: Point) -> str:
    return " ".join(f"{short_key(key)}={short_value(value)}" for key, value in point.items())


@dataclass(eq=False)
class Trial:
    number: int
    point: Point
    run: ScheduledRun
    open: bool = True


class SearchPlanner(Planner):
    def __init__(
        self,
        base: ResolvedConfig,
        space: Space,
        options: SearchOptions,
        experiments: Experiments,
        folder: Folder,
        empty: bool = False,
    ) -> None:
        """Writes nothing until `start` is called, so it also serves to check a search and to preview it.

        `empty` ignores the folder's trials, to preview a search that will delete them.
        """
        super().__init__([])
        self.base, self.space, self.options, self.experiments, self.folder = base, space, options, experiments, folder
        self.study = Study(folder, empty)
        self.budget = trial_budget(space, options)
        self.usage = Usage() if empty else Usage.read(folder)
        self._hours_written = self.usage.hours
        self.unaffordable: set[ScheduledRun] = set()
        """The runs that --gpu-hours does not pay for."""
        self.trials: list[Trial] = []
        """The trials of this launch's space. The study may also hold trials of earlier spaces."""
        self._known = {
            digest(trial.run.experiment.config.values): trial for trial in map(self._load, self.study.trials())
        }
        self._confirming: dict[int, list[ScheduledRun]] = {}
        self._deadline = self._next_commit = math.inf
        self._brackets: list[Bracket] = []
        if options.sampler == "tpe":
            for trial in self._known.values():
                if space.contains(trial.run.experiment.config.values):
                    self._include(trial)
            self._propose()
        for point in planned_points(space, options, base.settings.seed):
            self._add(point)
        self._form_brackets()

    def start(self) -> None:
        self._next_commit = 0
        if self.options.minutes:
            self._deadline = time.time() + 60 * self.options.minutes
            for trial in self.trials:
                if self.study.trial(trial.number).state == TrialState.WAITING:
                    trial.run.start_by = self._deadline

    def review(self) -> None:
        late = time.time() > self._deadline
        # Past the time budget, trials that have not started wait for a later launch.
        active = [trial for trial in self.trials if not (late and trial.run.start_by < math.inf)]
        for bracket in self._brackets:
            bracket.set_targets({trial.run for trial in active})
        pruned = {run for bracket in self._brackets for run in bracket.pruned}
        for trial in active:
            self._record(trial, trial.run in pruned)
        if not self._confirming:
            self._fund_trials([trial.run for trial in active if trial.run not in pruned])
        going = any(trial.open and trial.run not in self.unaffordable for trial in active)
        if not going and (late or not self._may_propose()):
            self._confirm()
        if time.monotonic() >= self._next_commit:
            self.commit()

    def commit(self) -> None:
        if self.usage.hours > self._hours_written:
            self.usage.write(self.folder)
            self._hours_written = self.usage.hours
        self.study.journal.commit()
        self._next_commit = time.monotonic() + COMMIT_SECONDS

    def add_runs(self) -> bool:
        if time.time() > self._deadline:
            before = len(self.runs)
            self.review()
            return len(self.runs) > before or any(run.needs_job for run in self.runs)
        if self.options.prune and any(trial.open for trial in self.trials):
            return False  # the next bracket learns from all of this one
        if not self._propose():
            return False
        self._form_brackets()
        self.commit()  # a proposal cannot be worked out again
        return True

    def pinned_states(self) -> set[str]:
        """Each task 1 that a wider search could share, and the best trials' last states, for the report."""
        runs = [trial.run for trial in self._known.values()]
        experiments = (run.experiment for run in runs)
        shareable = {each.keys[0] for each in experiments if each.config.method.idle_settings(each.config.settings, 1)}
        ranked = sorted((run for run in runs if run.done), key=self.score, reverse=True)
        return shareable.union(
            list(dict.fromkeys(w.experiment.keys[w.tasks - 1] for w in ranked))[: self.options.confirm or 1]
        )

    def planned_trainings(self) -> int:
        if self.options.prune:
            known = sum(bracket.trainings_left() for bracket in self._brackets)
        else:
            known = trainings_left(trial.run for trial in self.trials)
        share = self.options.prune_budget if self.options.prune else 1
        unproposed = max(0, self.budget - len(self.trials)) * self.trials[0].run.tasks * share
        reruns = [run for runs in self._confirming.values() for run in runs if run.failure is None]
        wanted = known + round(unproposed) + sum(run.tasks - run.scores.tasks for run in reruns)
        return int(min(wanted, self._tasks_affordable()))

    def _tasks_affordable(self) -> float:
        return tasks_affordable(self.options.gpu_hours, self.usage) if self.options.gpu_hours else math.inf

    def rerun_trainings(self) -> int:
        """What --confirm adds."""
        return (self.options.confirm or 0) * (self.options.confirm_seeds - 1) * self.trials[0].run.tasks

    def experiment_of(self, point: Point) -> Experiment:
        try:
            return self.experiments.for_search(self.base.changed(as_layer(point, self.space.origin)))
        except InputError as error:
            raise InputError(f"At the point {describe(point)}: {error}") from error

    def edge_experiments(self) -> list[Experiment]:
        """One for each choice and each end of a range, so that a bad value is refused before TPE proposes it."""
        if self.options.sampler != "tpe":
            return []
        return [
            self.experiment_of(self.trials[0].point | {key: value})
            for key, values in self.space.dimensions.items()
            for value in (values if isinstance(values, list) else (values.low, values.high))
        ]

    def _new_run(self, name: str, experiment: Experiment) -> ScheduledRun:
        tasks = min(len(experiment.keys), self.options.first_tasks or len(experiment.keys))
        run = ScheduledRun(name, experiment, self.folder, tasks, until=0, keeps_result=False)
        self.runs.append(run)
        return run

    def _load(self, stored: FrozenTrial) -> Trial:
        point, outcome = stored.user_attrs["point"], stored.user_attrs.get("outcome", {})
        run = self._new_run(f"trial {stored.number}", self.experiment_of(point))
        run.scores = Scores(outcome.get("matrix", []))
        if stored.state == TrialState.FAIL:
            run.failure = Failure(outcome["failure"], outcome["reason"])
        return Trial(stored.number, point, run, open=not stored.state.is_finished())

    def _add(self, point: Point) -> None:
        experiment = self.experiment_of(point)
        key = digest(experiment.config.values)
        if key not in self._known:
            number = self.study.add(self.space.encode(point), self.space.distributions(), {"point": point})
            self._known[key] = Trial(number, point, self._new_run(f"trial {number}", experiment))
            self._known[key].run.start_by = self._deadline
        self._include(self._known[key])

    def _include(self, trial: Trial) -> None:
        self.trials.append(trial)
        trial.run.until = trial.run.tasks
        # Divergence would only repeat. Other failures may have been the machine's or the environment's.
        if trial.run.failure and trial.run.failure.kind != "diverged":
            trial.run.failure = None

    def _may_propose(self) -> bool:
        return self.options.sampler == "tpe" and len(self.trials) < self.budget and not self.unaffordable

    def _fund_trials(self, runs: list[ScheduledRun]) -> None:
        if self.options.gpu_hours:
            tasks = self._tasks_affordable()
            needs_winner = tasks > 0 and not any(run.done for run in self.runs)
            self.unaffordable = fund(runs, tasks - self.rerun_trainings(), self.options, needs_winner)

    def _propose(self) -> bool:
        """One TPE point, or with pruning a whole bracket."""
        before = len(self.trials)
        for _ in range(-before % TPE_BRACKET or TPE_BRACKET if self.options.prune else 1):
            if not self._may_propose():
                break
            earlier = [(trial.run.experiment.config.values, self.study.trial(trial.number)) for trial in self.trials]
            if point := propose(self.space, earlier, self.base.settings.seed):
                self._add(point)
            else:
                self.budget = len(self.trials)
        return len(self.trials) > before

    def _form_brackets(self) -> None:
        if self.options.prune:
            runs = [trial.run for trial in self.trials]
            size = TPE_BRACKET if self.options.sampler == "tpe" else len(runs)
            self._brackets = [Bracket(runs[start : start + size], self.options) for start in range(0, len(runs), size)]

    def _record(self, trial: Trial, pruned: bool) -> None:
        run = trial.run
        if not trial.open:
            reopened = run.needs_job or (run.done and self.study.trial(trial.number).state != TrialState.COMPLETE)
            if not reopened:
                return
            trial.number, trial.open = self.study.reopen(trial.number), True
            run.name = f"trial {trial.number}"
        if not (run.started or run.done or run.failure or pruned):
            return
        curve = objective_curve(run.scores.matrix, self.options.objective)
        outcome: Values = {"matrix": run.scores.matrix}
        if run.done:
            state = TrialState.COMPLETE
        elif run.failure:
            state, outcome = (
                TrialState.FAIL,
                outcome | {"failure": run.failure.kind, "reason": run.failure.reason},
            )
        elif pruned:
            state = TrialState.PRUNED
        else:
            return self.study.advance(trial.number, curve)
        self.study.finish(trial.number, state, curve, outcome)
        trial.open = False
        self.study.set_note("seed_scores", {})  # the top may have changed

    def _confirm(self) -> None:
        """Reruns the top trials on further seeds. A trial whose rerun fails gets no mean, and ranks below the rest."""
        if self.options.confirm is None:
            return
        by_number = {trial.number: trial for trial in self._known.values()}
        ranked = sorted(rank(self.study.results()), key=lambda result: (-(result.score or 0), result.number))
        distinct = {by_number[result.number].run.experiment.keys[-1]: result.number for result in reversed(ranked)}
        top = [result for result in ranked if result.number in distinct.values()][: self.options.confirm]
        for result in top:
            if result.number not in self._confirming:
                self._confirming[result.number] = self._reruns(by_number[result.number])
        reruns = {result: self._confirming[result] for result in (each.number for each in top)}
        if self.options.gpu_hours:
            every = [run for runs in reruns.values() for run in runs]
            tasks = self._tasks_affordable()
            unpruned = self.options.model_copy(update={"prune": False})
            self.unaffordable = self.unaffordable.difference(every) | fund(every, tasks, unpruned, needs_winner=False)
        if all(run.done or run.failure for runs in reruns.values() for run in runs):
            scores = {
                str(number): [self.score(run) for run in [by_number[number].run, *runs]]
                for number, runs in reruns.items()
                if all(run.done for run in runs)
            }
            self.study.set_note("seed_scores", scores)

    def _reruns(self, trial: Trial) -> list[ScheduledRun]:
        first = trial.run.experiment.config.settings.seed
        seeds = [(first + step) % 2**32 for step in range(1, self.options.confirm_seeds)]
        runs = [
            self._new_run(f"trial {trial.number}, seed {seed}", self.experiment_of(trial.point | {"seed": seed}))
            for seed in seeds
        ]
        for run in runs:
            run.until = run.tasks
        return runs

    def score(self, run: ScheduledRun) -> float:
        return OBJECTIVES[self.options.objective](run.scores.matrix)
