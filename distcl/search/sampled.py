"""A search whose points come from a sampler. Each is run to its end unless pruning or a limit stops it."""

import math
import time

from optuna.trial import TrialState

from distcl.scheduling.planner import ScheduledRun, is_settled, trainings_left
from distcl.search.bracket import Bracket
from distcl.search.budget import fund, tasks_between_fundings
from distcl.search.planner import SearchPlanner, Trial
from distcl.search.samplers import CallersSampler, propose
from distcl.search.space import Point

ADAPTIVE_BRACKET = 16


class SampledSearch(SearchPlanner):
    def _plan(self) -> None:
        self._active: set[ScheduledRun] = set()
        """The runs of this launch's trials, but for those that the time limit has left to a later launch."""
        self._open: set[ScheduledRun] = set()
        """Those of them whose trials have not ended."""
        self._brackets: list[Bracket] = []
        self._bracket_of: dict[ScheduledRun, Bracket] = {}
        self._reruns: dict[Trial, list[ScheduledRun]] = {}
        self._finalists: list[Trial] | None = None
        self._late = self._funding_is_stale = False
        self._next_funding = 0.0
        sampler = self.options.sampler
        self._callers_sampler = None if isinstance(sampler, str) else CallersSampler(sampler, self.points)
        if self.options.is_adaptive:
            for trial in list(self.trial_of.values()):
                if trial.competes:
                    self._include(trial)
            self._propose()
        for point in self._planned_points():
            self._add(point)
        self._need_a_trial()
        self._form_brackets()

    def start(self) -> None:
        super().start()
        for trial in self.trials:
            if self.study.trial(trial.number).state == TrialState.WAITING:
                trial.run.start_by = self._deadline

    def review(self, runs: list[ScheduledRun]) -> None:
        runs = list(dict.fromkeys(runs + self._apply_deadline(runs)))
        pruned = self._prune(runs)
        for run in dict.fromkeys(runs + list(pruned)):
            if run in self._active:
                trial = self.trial_of[run]
                if self._record(trial, run in pruned):
                    self._finalists = None
                if trial.open:
                    self._open.add(run)
                else:
                    self._open.discard(run)
        if complete := [run for run in runs if run.done and run in self.trial_of and self.trial_of[run].competes]:
            self._update_leaders(complete)
        if self.options.hours and not self._reruns:
            self._fund_trials(runs)
        if self._open <= self.unaffordable and not self._funding_is_stale and not self._may_propose():
            self._confirm()
        self.commit(only_if_due=True)

    def add_runs(self) -> None:
        if self._funding_is_stale or (not self._late and time.time() > self._deadline):
            self._next_funding = 0
            self.review([])
        # Under pruning, the next bracket learns from all of this one.
        if not self.changed and not (self.options.prune and self._open) and self._propose():
            self._form_brackets()
            self.commit()  # a proposal cannot be worked out again

    def finish(self) -> None:
        self.review(list(self.runs))

    def planned_trainings(self) -> int:
        if self.options.prune:
            known = sum(bracket.trainings_left() for bracket in self._brackets)
        else:
            known = trainings_left(trial.run for trial in self.trials)
        share = self.options.prune_budget if self.options.prune else 1
        unproposed = max(0, self.trial_count - len(self.trials)) * self.trials[0].run.tasks * share
        reruns = [run for runs in self._reruns.values() for run in runs if run.failure is None]
        wanted = known + round(unproposed) + sum(run.tasks - run.scores.tasks for run in reruns)
        return int(min(wanted, self._tasks_affordable()))

    def rerun_trainings(self) -> int:
        if self._reruns:
            return 0
        return min(self.finalists, self.trial_count) * (self._seed_count - 1) * self.trials[0].run.tasks

    @property
    def _seed_count(self) -> int:
        return len(self.space.seeds) or self.options.confirm_seeds

    def _add(self, point: Point) -> None:
        trial = self._trial_at(point)
        if trial.number < 0:
            self._enter(trial)
            trial.run.start_by = self._deadline
        self._include(trial)

    def _include(self, trial: Trial) -> None:
        super()._include(trial)
        trial.run.until = trial.run.tasks
        self._active.add(trial.run)
        self._next_funding = 0

    def _apply_deadline(self, runs: list[ScheduledRun]) -> list[ScheduledRun]:
        """Past the time limit, trials that have not started wait for a later launch. Returns those newly affected."""
        if self._late:  # a job that began just in time may report it only now
            self._active.update(run for run in runs if run.started and run in self.trial_of)
            return []
        self._late = time.time() > self._deadline
        left_out = [trial.run for trial in self.trials if trial.run.start_by < math.inf] if self._late else []
        self._active.difference_update(left_out)
        self._open.difference_update(left_out)
        self.changed |= dict.fromkeys(left_out)
        return left_out

    def _may_propose(self) -> bool:
        is_short = len(self.trials) < self.trial_count
        return self.options.is_adaptive and is_short and not self.unaffordable and not self._late

    def _propose(self) -> bool:
        """One point, or with pruning a whole bracket."""
        before = len(self.trials)
        for _ in range(-before % ADAPTIVE_BRACKET or ADAPTIVE_BRACKET if self.options.prune else 1):
            if not self._may_propose():
                break
            earlier = [(trial.point, self.study.trial(trial.number)) for trial in self.trials]
            own = self._callers_sampler
            if (point := own.propose(earlier) if own else propose(self.points, earlier)) is not None:
                self._add(point)
            else:
                self.trial_count = len(self.trials)
                self.changed |= dict.fromkeys(trial.run for trial in self.trials[-1:])  # so that a review follows
        return len(self.trials) > before

    def _form_brackets(self) -> None:
        if self.options.prune:
            runs = [trial.run for trial in self.trials]
            size = ADAPTIVE_BRACKET if self.options.is_adaptive else len(runs)
            with self.changing(runs):
                starts = range(0, len(runs), size)
                self._brackets = [Bracket(runs[start : start + size], self.options) for start in starts]
            self._bracket_of = {run: bracket for bracket in self._brackets for run in bracket.runs}

    def _prune(self, runs: list[ScheduledRun]) -> dict[ScheduledRun, None]:
        """Decides anew in each bracket that these runs have settled, and returns its pruned runs."""
        brackets: dict[Bracket, None] = {}
        for run in runs:
            if bracket := self._bracket_of.get(run):
                brackets[bracket] = None
                if is_settled(run) or run not in self._active:
                    bracket.unsettled.discard(run)
        pruned: dict[ScheduledRun, None] = {}
        for bracket in brackets:
            if not bracket.unsettled:
                with self.changing(bracket.runs):
                    bracket.set_targets(self._active)
                pruned |= dict.fromkeys(run for run in bracket.pruned if self.trial_of[run].open)
        self.changed |= pruned
        return pruned

    def _update_leaders(self, complete: list[ScheduledRun]) -> None:
        by_state: dict[str, ScheduledRun] = {}
        for run in sorted(self.leaders + complete, key=lambda run: (-self.score(run), run.position)):
            by_state.setdefault(run.final_key, run)
        self._set_leaders(list(by_state.values())[: self.finalists or 1])

    def _fund_trials(self, changed: list[ScheduledRun]) -> None:
        self._funding_is_stale = self.usage.tasks < self._next_funding
        if self._funding_is_stale:
            with self.changing(changed):
                for run in changed:
                    run.limit = run.limit and run.scores.tasks + 1
            return
        runs, tasks = [trial.run for trial in self.trials if trial.run in self._open], self._tasks_affordable()
        with self.changing(runs):
            for bracket in self._brackets:  # an earlier funding may have sent the leader past its rung
                bracket.set_targets(self._active)
            self.unaffordable = fund(runs, tasks - self.rerun_trainings(), self.options, tasks > 0 and not self.leaders)
        self._next_funding = self.usage.tasks + tasks_between_fundings(len(runs), self.usage.tasks, tasks)

    def _confirm(self) -> None:
        """Reruns the top trials on further seeds. A trial whose rerun fails gets no mean, and ranks below the rest."""
        if not self.finalists:
            return
        if self._finalists is None:
            complete = (each for each in self.trial_of.values() if each.run.done and not each.open and each.competes)
            by_state: dict[str, Trial] = {}
            for trial in sorted(complete, key=lambda trial: (-self.score(trial.run), trial.number)):
                by_state.setdefault(trial.run.experiment.keys[-1], trial)
            self._finalists = list(by_state.values())[: self.finalists]
        for trial in self._finalists:
            if trial not in self._reruns:
                self._reruns[trial] = [self._rerun(trial, step) for step in range(1, self._seed_count)]
        every = [run for trial in self._finalists for run in self._reruns[trial]]
        with self.changing(every):
            for run in every:
                run.until = run.tasks
            if self.options.hours:
                unpruned = self.options.model_copy(update={"prune": False})
                left_out = fund(every, self._tasks_affordable(), unpruned, needs_winner=False)
                self.unaffordable = self.unaffordable.difference(every) | left_out
        if all(run.done or run.failure for run in every):
            scores = {
                str(trial.number): [self.score(run) for run in [trial.run, *self._reruns[trial]]]
                for trial in self._finalists
                if all(run.done for run in self._reruns[trial])
            }
            self.study.set_note("seed_scores", scores)
            self.study.set_note("estimates", {})
