"""A search under a budget goes in rounds, each of which starts some runs and takes others further.

A round sees a run's result only once that is due: as many rounds after it was chosen as it has tasks to train, and one
more. So workers need not wait for each other, and yet a round never depends on which of them was quickest. A budget of
trainings therefore ends alike at any concurrency and after any interruption.
"""

import math
from collections.abc import Collection, Iterable
from statistics import fmean

from distcl.config.per_task import is_per_task
from distcl.errors import InputError
from distcl.hashing import digest, generator
from distcl.scheduling.planner import ScheduledRun
from distcl.search.budget import MARGIN, tasks_affordable, verdict_allowance
from distcl.search.gain_shares import gain_shares
from distcl.search.intervals import image_variance
from distcl.search.options import MAX_TRIALS, SearchOptions
from distcl.search.points import Points
from distcl.search.positions import Positions
from distcl.search.round import Contender, Round
from distcl.search.samplers import is_listed
from distcl.search.score_model import LEADERS, Result, ScoreModel
from distcl.search.space import Point
from distcl.search.stages import has_log_losses, stage_ends, standing
from distcl.search.study import Study
from distcl.search.trial import Trial, images_of, score_of
from distcl.store.journal import Usage

ROUNDS = 30
"""More would learn more between choices, and keep fewer workers busy."""
MOST_SEEDS = 8
NOTE = "race"


class Race:
    def __init__(self, points: Points, options: SearchOptions, study: Study, usage: Usage, first: ScheduledRun) -> None:
        self.points, self.options, self.study, self.usage = points, options, study, usage
        self.tasks, self.ends, self._images = first.tasks, stage_ends(first.tasks), images_of(first, options.objective)
        if isinstance(options.budget, int) and options.budget < self.tasks:
            raise InputError(f"--budget is {options.budget}, but one trial takes {self.tasks} task trainings.")
        self._positions = Positions(points.space, points.start.values)
        self._terms = digest(options.budget, options.trials, points.space.as_values())
        stored = note if (note := study.notes.get(NOTE)) and note["terms"] == self._terms else {}
        self.is_over: bool = stored.get("over", False)
        self._number: int = stored.get("round", 0)
        self._seen: dict[str, int] = dict(stored.get("seen", {}))
        """By the key of a run's last state: how many of its tasks the next round is to see."""
        self._ahead: dict[str, list[int]] = dict(stored.get("ahead", {}))
        """Likewise: how far it may go beyond those, and the round in which that is due."""
        self.spent: dict[str, int] = dict(stored.get("spent", {}))
        """By the same key: the task trainings planned in all, up to the round that let the run go to its end."""

    def allowed(self, run: ScheduledRun) -> int:
        return self._ahead[run.final_key][0] if run.final_key in self._ahead else self._seen.get(run.final_key, 0)

    def reconsider(self, run: ScheduledRun) -> None:
        """For a run whose failure may not recur. The rest of its tasks were never paid for, so a round must decide."""
        self._seen[run.final_key], self.is_over = run.scores.tasks, False
        self._ahead.pop(run.final_key, None)

    def awaits(self, run: ScheduledRun) -> bool:
        """Whether the next round needs a result that the run has yet to give."""
        return run.failure is None and run.scores.tasks < self._seen.get(run.final_key, 0)

    def next_round(self, trials: Collection[Trial]) -> list[Contender]:
        """The runs that may now go further. `trials` are all of the study's."""
        runs = [run for trial in trials for run in trial.runs]
        if self._number == 0:  # what launches with other terms have trained counts too
            self._seen = {run.final_key: tasks for run in runs if (tasks := run.scores.tasks + bool(run.failure))}
        plan = self._plan(trials, runs)
        self.is_over = not (plan or self._ahead)
        for contender, until in plan.items():
            self._ahead[contender.keys[-1]] = [until, self._number + until - contender.tasks + 1]
        self._number = self._number + 1 if plan else min((due for _, due in self._ahead.values()), default=self._number)
        self._seen |= {key: until for key, (until, due) in self._ahead.items() if due <= self._number}
        self._ahead = {key: each for key, each in self._ahead.items() if each[1] > self._number}
        note = {"terms": self._terms, "round": self._number, "seen": dict(self._seen), "ahead": dict(self._ahead)}
        self.study.set_note(NOTE, note | {"spent": dict(self.spent), "over": self.is_over})
        return list(plan)

    def trainings_left(self, runs: Iterable[ScheduledRun]) -> float:
        """Beyond those that are done. It is infinite while the hours have timed no task."""
        if not (hours := self.options.hours):
            return int(self.options.budget or 0) - len(_trained(runs))
        left, seeds = tasks_affordable(hours, self.usage), self.options.verdict_seeds * self.options.verdict
        return max(0, left - verdict_allowance(seeds, self.tasks, self.usage.tasks + left))

    def shared_states(self, run: ScheduledRun) -> set[str]:
        """Those that a later point may pass through too. Training one again would go beyond the budget."""
        experiment, space = run.experiment, self.points.space
        keys = experiment.keys[: self.tasks - 1]
        if any(is_per_task(experiment.config.values[key]) for key in space.varied):
            return set(keys)
        later = set(space.varied) - experiment.idle_settings(self.tasks)
        tasks = 0
        while later := later & experiment.idle_settings(tasks + 1):
            tasks += 1
        return set(keys[:tasks])

    def note_estimates(self, trials: Collection[Trial]) -> None:
        """Notes the score to expect of each complete trial, on average over seeds, and what made the best one."""
        complete = [trial for trial in trials if trial.run.done and not self._failed(trial)]
        model, objective = self._model(trials), self.options.objective
        means = dict(zip(complete, model.below_best([trial.point for trial in complete]).tolist(), strict=True))
        if leaders := sorted(complete, key=lambda trial: (-means[trial], trial.number))[:LEADERS]:
            level = fmean(score_of(run, objective) - means[each] for each in leaders for run in each.runs if run.done)
            estimates = {str(each.number): round(min(100, max(0, level + means[each])), 6) for each in complete}
            self.study.set_note("estimates", estimates)
            shares = gain_shares(model, leaders[0].point)
            self.study.set_note("gain_shares", {"trial": leaders[0].number, "shares": shares})

    def _plan(self, trials: Collection[Trial], runs: list[ScheduledRun]) -> dict[Contender, int]:
        paid = {key: task for run in runs for task, key in enumerate(run.experiment.keys[: self._paid_tasks(run)], 1)}
        left = self.trainings_left(runs) + len(_trained(runs)) - len(paid)
        by_state = self._distinct(trials)
        contenders = [self._contender(trial) for trial in by_state.values() if not self._failed(trial)]
        if left == math.inf:  # what the hours buy is not known before a task is timed, so begin with one point
            if self._ahead:
                return {}
            left, size = (self.tasks + self.ends[0]) * MARGIN, 1.0
        else:
            size = (len(paid) + left) / ROUNDS
        known = set(by_state)

        def admit(drawn: Point) -> Contender | None:
            if (point := self.points.admit(drawn)) is None:
                return None
            keys = self.points.experiment_of(point).keys[: self.tasks]
            is_new = keys[-1] not in known
            known.add(keys[-1])
            return Contender(point, keys) if is_new else None

        started = sum(self.allowed(trial.run) > 0 for trial in by_state.values())
        round_ = Round(
            contenders,
            self._model(trials),
            paid,
            left,
            MARGIN if self.options.hours else 1,
            self.ends,
            generator(self.points.start.settings.seed, "round", self._number),
            (self.options.trials or MAX_TRIALS) - started,
            None if is_listed(self.points.space, self.options) else admit,
        )
        plan = round_.choose(size, is_all_seen=not self._ahead)
        self.spent |= {each.keys[-1]: len(round_.paid) for each, until in plan.items() if until == self.tasks}
        return plan

    def _distinct(self, trials: Iterable[Trial]) -> dict[str, Trial]:
        """Of those that compete. Points that differ only in settings that never act are one."""
        by_state: dict[str, Trial] = {}
        for trial in trials:
            if trial.competes:
                by_state.setdefault(trial.run.final_key, trial)
        return dict(sorted(by_state.items()))  # a resumed search has its trials in another order

    def _has_failed(self, run: ScheduledRun) -> bool:
        """As far as the next round is to see."""
        return run.scores.tasks < self._seen.get(run.final_key, 0)

    def _failed(self, trial: Trial) -> bool:
        return any(map(self._has_failed, trial.runs))

    def _paid_tasks(self, run: ScheduledRun) -> int:
        return run.scores.tasks + 1 if self._has_failed(run) else self.allowed(run)

    def _contender(self, trial: Trial) -> Contender:
        seed = sum(self._seen.get(run.final_key) == self.tasks for run in trial.runs)
        run = trial.runs[min(seed, MOST_SEEDS - 1)]
        is_free = seed < MOST_SEEDS and run.final_key not in self._ahead
        return Contender(trial.point, run.experiment.keys[: self.tasks], seed, self.allowed(run), is_free)

    def _model(self, trials: Iterable[Trial]) -> ScoreModel:
        seen = [
            (trial, seed, run, tasks)
            for trial in self._distinct(trials).values()
            for seed, run in enumerate(trial.runs)
            if (tasks := self._seen.get(run.final_key))
        ]
        with_log_loss, results, accuracies = all(has_log_losses(run.scores) for _, _, run, _ in seen), [], []
        for trial, seed, run, tasks in seen:
            learnt = min(tasks, run.scores.tasks)
            for stage, end in enumerate(self.ends):
                if end <= learnt:
                    value = standing(run.scores, end, self.tasks, self.options.objective, with_log_loss)
                    results.append(Result(trial.point, seed, stage, value))
                else:
                    results += [Result(trial.point, seed, stage, -math.inf)] if learnt < tasks else []
                    break
            accuracies += [score_of(run, self.options.objective)] if learnt == self.tasks else []
        error = math.sqrt(image_variance(max(accuracies, default=50), self._images))
        return ScoreModel(results, self._positions, self.ends, error)


def _trained(runs: Iterable[ScheduledRun]) -> set[str]:
    return {key for run in runs for key in run.experiment.keys[: run.scores.tasks]}
