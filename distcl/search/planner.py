"""Plans a search: it keeps a trial for each point, lets each go as far as it should, and records it in the study.

Without a budget every point is trained whole. With one, a race chooses the points and how far each goes.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import islice

from distcl.errors import InputError
from distcl.experiment.experiment import Experiment
from distcl.scheduling.planner import Planner, ScheduledRun, is_settled, trainings_left
from distcl.search import race
from distcl.search.budget import verdict_trainings
from distcl.search.options import SearchOptions
from distcl.search.points import Points, describe
from distcl.search.samplers import CallersSampler, is_listed, planned_points, propose, trial_budget
from distcl.search.space import Point
from distcl.search.study import Study
from distcl.search.summary import rank
from distcl.search.trial import Trial, images_of, score_of
from distcl.store.folder import Folder
from distcl.store.journal import Usage

COMMIT_SECONDS = 1
"""The journal may lag by this much. Scores are stored with the states, so a kill loses none."""


class SearchPlanner(Planner):
    def __init__(self, points: Points, options: SearchOptions, folder: Folder, empty: bool = False) -> None:
        """Writes nothing until `start` is called, so it also serves to check a search and to preview it.

        `empty` ignores the folder's trials, to preview a search that will delete them.
        """
        super().__init__()
        self.points, self.base, self.space = points, points.start, points.space
        self.options, self.folder, self.objective = options, folder, options.objective
        self.study = Study(folder, empty)
        self.trial_count = trial_budget(self.space, options)
        self.usage = Usage() if empty else replace(Usage.read(folder), ends=None)
        self.trials: list[Trial] = []
        """Those that this launch may train. The study may also hold others, such as those of earlier spaces."""
        self.trial_of: dict[ScheduledRun, Trial] = {}
        """For the first run of every trial."""
        self.leader: ScheduledRun | None = None
        self.on_record: Callable[[Trial], None] = lambda trial: None
        self.race: race.Race | None = None
        self._sampler = None if isinstance(options.sampler, str) else CallersSampler(options.sampler, points)
        self._by_config: dict[str, Trial] = {}
        self._rerun_of: dict[ScheduledRun, Trial] = {}
        self._unsettled: set[ScheduledRun] = set()
        """The runs that have yet to come as far as they may."""
        self._spent: dict[Trial, int] = {}
        self._counted_states: set[str] = set()
        """What `_spent_in_order` has counted so far, so that a large grid is gone through only once."""
        self._usage_written, self._next_commit, self._is_over = replace(self.usage), math.inf, False
        self._shared_states = cache(lambda run: self.race.shared_states(run) if self.race else set())
        points.impossible = {}
        self._plan()

    def _plan(self) -> None:
        options, study = self.options, self.study
        for stored in study.trials():
            self._trial_at(stored.user_attrs["point"]).restore(stored)
        # Divergence would only repeat. Other failures may have been the machine's or the environment's.
        retried = [run for run in self.runs if run.failure and run.failure.kind != "diverged"]
        for run in retried:
            run.failure = None
        # Planned points are drawn anew by each launch, and proposals are not.
        self._impossible = study.notes.get("impossible", 0) if options.is_adaptive else 0
        for trial in list(self.trial_of.values()) if options.is_adaptive or options.budget else ():
            if trial.competes:
                self._include(trial)
        for point in planned_points(self.points, options, self._by_config.keys()):
            self._include(self._trial_at(point))
        self._impossible += len(self.points.impossible)
        self._propose()
        if not self.trials:
            described, cause = next(iter(self.points.impossible.items()))
            raise InputError(f"No point of {self.space.origin} can be trained. At the point {described}: {cause}")
        if not options.is_adaptive and (not options.budget or is_listed(self.space, options)):
            self.trial_count = min(self.trial_count, len(self.trials))
        if options.budget:
            self.race = race.Race(self.points, options, study, self.usage, self.trials[0].run)
            for run in retried:
                self.race.reconsider(run)
        elif race.NOTE in study.notes:
            study.set_note(race.NOTE, {})
        outside = [trial.number for trial in self.trial_of.values() if not trial.competes]
        study.note_space(outside, list(self.space.seeds))

    def start(self) -> None:
        self._next_commit = 0
        if self.usage.hours:
            self.usage.write(self.folder)  # it may have been read from its backup

    def commit(self, only_if_due: bool = False) -> None:
        if only_if_due and time.monotonic() < self._next_commit:
            return
        if self.usage != self._usage_written:
            self.usage.write(self.folder)
            self._usage_written = replace(self.usage)
        if self._impossible or "impossible" in self.study.notes:
            self.study.set_note("impossible", self._impossible)
        self.study.journal.commit()
        self._next_commit = time.monotonic() + COMMIT_SECONDS

    def review(self, runs: list[ScheduledRun]) -> None:
        for run in runs:
            if (trial := self.trial_of.get(run) or self._rerun_of.get(run)) is None:
                continue
            if trial.is_included:
                self._let_go(run, trial)
            if run is trial.run and trial.is_included and trial.number >= 0:
                self._record(trial)
            if run.done and run is trial.runs[-1] and trial.number >= 0:
                self._add_reruns(trial)
            if run.done and run is trial.run and trial.competes and not self._is_over:
                self._set_leader(min(run, self.leader or run, key=lambda each: (-self.score(each), each.position)))
        self.commit(only_if_due=True)

    def add_runs(self) -> None:
        if self._is_over:
            return
        if self.race:
            self._race_on(self.race)
        # While a trial waits for a task that it shares, a new one would most likely wait too.
        elif not any(run.needs_job for run in self._unsettled) and self._propose():
            self.commit()  # a proposal cannot be worked out again
        elif not self._unsettled and not self.changed:
            self._conclude()

    def pinned_states(self, run: ScheduledRun) -> set[str]:
        """Each task 1 that a wider search could share, and the last state of any trial that may win, for the report."""
        config, is_trial = run.experiment.config, run in self.trial_of
        first = {run.experiment.keys[0]} if is_trial and config.method.idle_settings(config.settings, 1) else set()
        is_undecided = (self.race or len(self.space.seeds) > 1) and not self._is_over
        may_win = run is self.leader or (is_trial and run.done and is_undecided)
        return first | self._shared_states(run) | ({run.final_key} if may_win else set())

    def planned_trainings(self) -> int:
        tasks = self.trials[0].run.tasks
        if self.race:
            most = race.MOST_SEEDS * self.trial_count * tasks
            return 0 if self.race.is_over else int(max(0, min(self.race.trainings_left(self.runs), most)))
        unproposed = max(0, self.trial_count - len(self.trials)) * tasks
        return trainings_left(run for trial in self.trials for run in trial.runs) + unproposed

    def later_trainings(self) -> int:
        verdict = verdict_trainings(self.options.verdict_seeds, self.trials[0].run.tasks)
        return self.rerun_trainings() + (verdict if self.options.verdict else 0)

    def rerun_trainings(self) -> int:
        """The task trainings on further seeds that `planned_trainings` cannot foresee."""
        settled = sum(len(trial.runs) > 1 or trial.run.failure is not None for trial in self.trials)
        return max(0, self.trial_count - settled) * len(self.space.seeds[1:]) * self.trials[0].run.tasks

    def experiment_of(self, point: Point) -> Experiment:
        try:
            return self.points.experiment_of(point)
        except InputError as error:
            raise InputError(f"At the point {describe(point)}: {error}") from error

    def run_numbered(self, number: int) -> ScheduledRun:
        return next(run for run, trial in self.trial_of.items() if trial.number == number)

    def run_of(self, name: str, point: Point, folder: Folder) -> ScheduledRun:
        experiment = self.experiment_of(point)
        tasks = min(len(experiment.keys), self.options.first_tasks or len(experiment.keys))
        return ScheduledRun(name, experiment, folder, tasks, until=0, keeps_result=False, logs=False, params=point)

    def score(self, run: ScheduledRun) -> float:
        return score_of(run, self.objective)

    def images(self, run: ScheduledRun) -> float:
        return images_of(run, self.objective)

    def _trial_at(self, point: Point) -> Trial:
        run, name = self.run_of(describe(point), point, self.folder), self.points.name_of(point)
        if name not in self._by_config:
            self._by_config[name] = self.trial_of[self.add(run)] = Trial(point, [run], self.points.contains(point))
        return self._by_config[name]

    def _include(self, trial: Trial) -> None:
        if not trial.is_included:
            self.trials.append(trial)
        trial.is_included, self.changed[trial.run] = True, None
        if not self.options.budget:
            self._let_go(trial.run, trial)

    def _let_go(self, run: ScheduledRun, trial: Trial) -> None:
        """Sets how far the run may go. A trial that may go anywhere is entered in the study."""
        run.until = self.race.allowed(run) if self.race else run.tasks
        if run.until and trial.number < 0:
            params, distributions = self.space.encode(trial.point), self.space.stored_distributions(trial.point)
            trial.set_number(self.study.add(params, distributions, {"point": trial.point}))
        (self._unsettled.discard if is_settled(run) else self._unsettled.add)(run)

    def _add_reruns(self, trial: Trial) -> None:
        """On later seeds, which all trials share. A race has one more in readiness."""
        wanted = min(len(trial.runs) + 1, race.MOST_SEEDS) if self.race else len(self.space.seeds) * trial.is_included
        for step in range(len(trial.runs), wanted):
            seed = self.space.seeds[step] if self.space.seeds else (self.base.settings.seed + step) % 2**32
            run = self.run_of(f"trial {trial.number}, seed {seed}", trial.point | {"seed": seed}, self.folder)
            trial.runs.append(self.add(run))
            self._rerun_of[run] = trial

    def _propose(self) -> bool:
        """Adds an adaptive sampler's next point, if it has one."""
        if not self.options.is_adaptive or len(self.trials) >= self.trial_count:
            return False
        earlier, before = (
            [(each.point, self.study.trial(each.number)) for each in self.trials],
            len(self.points.impossible),
        )
        point = self._sampler.propose(earlier) if self._sampler else propose(self.points, earlier)
        self._impossible += len(self.points.impossible) - before
        if point is None:
            self.trial_count = len(self.trials)
        else:
            self._include(self._trial_at(point))
        return point is not None

    def _race_on(self, race: race.Race) -> None:
        while not self.changed and not any(map(race.awaits, self._unsettled)):
            before = len(self.points.impossible)
            chosen = race.next_round(self.trial_of.values())
            if race.is_over:
                return self._conclude()
            self._impossible += len(self.points.impossible) - before
            for contender in chosen:
                trial = self._trial_at(contender.point)
                if not trial.is_included:
                    self._include(trial)
                self._let_go(trial.runs[contender.seed], trial)
                self.changed[trial.runs[contender.seed]] = None
            self.commit()

    def _conclude(self) -> None:
        """Ranks the trials by all their seeds. One that failed on any has no mean, and ranks below the rest."""
        self._is_over = True
        self.changed |= dict.fromkeys(run for run in self.trial_of if run.done)
        for trial in self.trials:
            if trial.number >= 0:
                self._record(trial, is_last_chance=True)
        if self.race or len(self.space.seeds) > 1:
            sound = (each for each in self.trials if not any(run.failure for run in each.runs))
            scores = {trial: [self.score(run) for run in trial.runs if run.done] for trial in sound}
            scores = {trial: each for trial, each in scores.items() if len(each) > 1}
            self.study.set_note("seed_scores", {str(trial.number): each for trial, each in scores.items()})
            if self.race:
                self.race.note_estimates(self.trials)
            else:
                self.study.set_note("estimates", {})
            for best in rank(self.study.summary().trials)[:1]:
                self._set_leader(self.run_numbered(best.number))

    def _set_leader(self, run: ScheduledRun) -> None:
        if run is not self.leader:
            self.changed |= dict.fromkeys(filter(None, (self.leader, run)))
            self.leader = run

    def _record(self, trial: Trial, is_last_chance: bool = False) -> None:
        spent = self.race.spent.get(trial.run.final_key) if self.race else self._spent_in_order(trial)
        if trial.record(self.study, self.objective, spent, is_last_chance):
            self.on_record(trial)

    def _spent_in_order(self, trial: Trial) -> int:
        """The task trainings of this trial and all before it, whichever of them a worker happens to finish first."""
        if trial in self._spent:
            return self._spent[trial]
        for each in islice(self.trial_of.values(), len(self._spent), None):
            run = each.run
            self._counted_states.update(run.experiment.keys[: run.tasks if each.is_included else run.scores.tasks])
            self._spent[each] = len(self._counted_states) * max(1, len(self.space.seeds))
        return self._spent[trial]
