"""The search of `--budget`: in a few rounds, it trains whatever most helps to tell which candidate is best.

That may be a new candidate, more tasks of a promising one, or a finalist on a further seed. A round depends only on
the results of the rounds before it, so a budget of trainings ends alike at any concurrency and after any interruption.
"""

import math
import time
from collections import Counter
from statistics import fmean

import numpy as np

from distcl.errors import InputError
from distcl.scheduling.planner import ScheduledRun, is_settled
from distcl.search.budget import MARGIN
from distcl.search.planner import SearchPlanner, Trial
from distcl.search.score_model import Belief, ScoreModel, Stage, stage_accuracies

ROUNDS = 8
CLEAR_REGRET = 0.05
"""The answer is clear once the best candidate is expected to be no more points than this above the leader."""
LEAST_WORTH = 0.02
"""A round ends early rather than take a stage that is worth less than this share of its best one."""
MOST_EARLIER = 20
"""So many of the best trials of earlier launches also take part, if they lie in the space."""


class Race(SearchPlanner):
    most_seeds = 8

    def _plan(self) -> None:
        for point in self._planned_points():
            self._include(self._trial_at(point))
        self._need_a_trial()
        self.tasks = self.trials[0].run.tasks
        if isinstance(self.options.budget, int) and self.options.budget < self.tasks:
            raise InputError(f"--budget is {self.options.budget}, but one trial takes {self.tasks} task trainings.")
        earlier = [each for each in self.trial_of.values() if each.run.done and each.competes]
        earlier.sort(key=lambda trial: -self.score(trial.run))
        by_state: dict[str, Trial] = {}  # points that differ only in settings that never act are one candidate
        for trial in self.trials + [each for each in earlier if not each.is_included][:MOST_EARLIER]:
            by_state.setdefault(trial.run.final_key, trial)
        self._candidates = list(by_state.values())
        self._seeds = [[trial.run] for trial in self._candidates]
        """Each candidate's runs. The next seed's is added once the one before is done."""
        self._candidate_of = {trial.run: index for index, trial in enumerate(self._candidates)}
        self._sharers = Counter(key for trial in self._candidates for key in trial.run.experiment.keys)
        """How many candidates pass through each state, on the first seed."""
        settings = [trial.run.experiment.config.values for trial in self._candidates]
        self._model = ScoreModel(settings, self.tasks, self.objective, self.images(self.trials[0].run))
        note = self.study.notes.get("round") or {}
        self._unfinished_round = dict(note.get("until", {})) if note.get("budget") == self.options.budget else {}
        self._round: set[ScheduledRun] = set()
        """The runs that have yet to do their part of this round."""
        self._over = False

    def review(self, runs: list[ScheduledRun]) -> None:
        for run in runs:
            if (index := self._candidate_of.get(run)) is None:
                continue
            if until := self._unfinished_round.pop(run.final_key, 0):
                self._allow(run, until)
            trial, seeds = self._candidates[index], self._seeds[index]
            if run is trial.run and (run.until or run.done or trial.number >= 0):
                self._enter(trial)
                self._record(trial, pruned=False)
            if run.done and run is seeds[-1] and len(seeds) < self.most_seeds:
                seeds.append(self._rerun(trial, len(seeds)))
                self._candidate_of[seeds[-1]] = index
            if is_settled(run):
                self._round.discard(run)
        self.commit(only_if_due=True)

    def add_runs(self) -> None:
        if self._round or self._over:
            return
        if plan := self._next_round():
            for run, until in plan.items():
                self._allow(run, until)
            targets = {run.final_key: until for run, until in plan.items()}
            self.study.set_note("round", {"budget": self.options.budget, "until": targets})
            self.review(list(plan))
        else:
            self._conclude()
        self.commit()

    def pinned_states(self, run: ScheduledRun) -> set[str]:
        """Any complete trial may yet win, and any candidate may yet need a further seed's shared tasks."""
        if run in self.trial_of:
            return super().pinned_states(run) | ({run.final_key} if run.done and not self._over else set())
        first_seeds = self._candidates[self._candidate_of[run]].run.experiment.keys[: self.tasks]
        return {key for key, first in zip(run.experiment.keys, first_seeds, strict=False) if self._sharers[first] > 1}

    def planned_trainings(self) -> int:
        every_seed = self.most_seeds * len(self._candidates) * self.tasks
        return 0 if self._over else int(min(self._left(len(self._trained_keys())), every_seed))

    def _allow(self, run: ScheduledRun, until: int) -> None:
        run.until = until
        self.changed[run] = None
        self._round.add(run)

    def _trained_keys(self) -> set[str]:
        return {key for run in self.runs for key in run.experiment.keys[: run.scores.tasks]}

    def _left(self, spent: int) -> float:
        trainings = self.options.budget if isinstance(self.options.budget, int) else math.inf
        return max(0, min(trainings - spent, self._tasks_affordable() / MARGIN))

    def _results(self) -> tuple[dict[Stage, float], list[Stage]]:
        """The stages that have been run, and those that could be."""
        results: dict[Stage, float] = {}
        ahead, ends = [], self._model.ends
        for candidate, runs in enumerate(self._seeds):
            for seed, run in enumerate(runs):
                accuracies = stage_accuracies(run.scores.matrix, ends, self.objective)
                results |= {Stage(candidate, seed, index): each for index, each in enumerate(accuracies)}
                if not runs[-1].failure:
                    ahead += [Stage(candidate, seed, index) for index in range(len(accuracies), len(ends))]
        return results, ahead

    def _next_round(self) -> dict[ScheduledRun, int]:
        """How far to take which runs. Empty if the race is over."""
        contenders = [index for index, runs in enumerate(self._seeds) if not runs[-1].failure]
        trained = self._trained_keys()
        left = self._left(spent := len(trained))
        if not contenders or left < 1:
            return {}
        if self.options.hours and not self.usage.tasks:  # what the hours buy is not known before a task is timed
            unfinished = (self._seeds[index][-1] for index in contenders if not self._seeds[index][-1].done)
            if run := next(unfinished, None):
                return {run: run.scores.tasks + 1}
        results, ahead = self._results()
        belief = self._model.belief(results, ahead, contenders)
        ranked = sorted(contenders, key=lambda index: -belief.means[index])
        is_clear = belief.expected_regret < CLEAR_REGRET
        if not (is_clear or time.time() > self._deadline):
            # Until the end, enough is held back to train the eventual leader from the start.
            held_back = len(set(self._seeds[ranked[0]][0].experiment.keys[1 : self.tasks])) + (spent == 0)
            size = max((spent + left) / ROUNDS, self.tasks)
            if plan := self._most_telling(belief, ahead, trained, min(size, left - held_back)):
                return plan
        for run in (self._seeds[index][0] for index in ranked):
            if run.done:
                break
            if len(set(run.experiment.keys[: self.tasks]) - trained) <= left:
                return {run: self.tasks}
        if is_clear or time.time() > self._deadline or not any(trial.run.done for trial in self._candidates):
            return {}
        return self._most_telling(belief, ahead, trained, min(left, self.tasks))

    def _most_telling(
        self, belief: Belief, ahead: list[Stage], trained: set[str], trainings: float
    ) -> dict[ScheduledRun, int]:
        """Chooses stages one by one, each with the most value for its cost, given those chosen before it."""
        plan: dict[ScheduledRun, int] = {}
        runs, ends, paid = [self._seeds[stage.candidate][stage.seed] for stage in ahead], self._model.ends, set(trained)
        available = {index for index, run in enumerate(runs) if index == 0 or run is not runs[index - 1]}
        highest = 0.0
        while True:
            keys = {index: set(runs[index].experiment.keys[: ends[ahead[index].number]]) - paid for index in available}
            affordable = sorted(index for index in available if len(keys[index]) <= trainings)
            if not affordable:
                return plan
            costs = np.array([max(1, len(keys[index])) for index in affordable])
            # Rounded, so that the last bits of the arithmetic do not choose among equals.
            worth = (belief.values()[affordable] / costs).astype(np.float32)
            if worth.max() < LEAST_WORTH * (highest := max(highest, worth.max())):
                return plan
            best = affordable[int(worth.argmax())]
            plan[runs[best]], trainings = ends[ahead[best].number], trainings - len(keys[best])
            paid |= keys[best]
            belief.assume_run(best)
            available.remove(best)
            if ahead[best].number + 1 < len(ends):
                available.add(best + 1)

    def _conclude(self) -> None:
        self._over = True
        self.changed |= dict.fromkeys(trial.run for trial in self.trial_of.values() if trial.run.done)
        for trial in self._candidates:
            if trial.number >= 0:
                self._record(trial, pruned=True)
        complete = [index for index, runs in enumerate(self._seeds) if runs[0].done and not runs[-1].failure]
        if not complete:
            return
        means = self._model.belief(self._results()[0], [], complete).means
        scores = {index: [self.score(run) for run in self._seeds[index] if run.done] for index in complete}
        level = fmean(score - means[index] for index in complete for score in scores[index])
        names = {index: str(self._candidates[index].number) for index in complete}
        estimates = {names[index]: round(min(100, max(0, float(level + means[index]))), 6) for index in complete}
        self.study.set_note("estimates", estimates)
        self.study.set_note("seed_scores", {names[index]: each for index, each in scores.items() if len(each) > 1})
        self._set_leaders([self._seeds[max(complete, key=means.__getitem__)][0]])
