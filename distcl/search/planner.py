"""Turns a search space into work, and the work's results into the study."""

import math
import time
from dataclasses import dataclass
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from distcl.config.abbreviation import short_key, short_value
from distcl.errors import InputError
from distcl.hashing import digest
from distcl.methods.recipe import Recipe, as_layer
from distcl.search.cohort import Cohort
from distcl.search.options import Objective, SearchOptions
from distcl.search.results import rank
from distcl.search.samplers import planned_points, propose, trial_budget
from distcl.search.space import Point, Space
from distcl.search.study import Study
from distcl.storage import Folder
from distcl.training.course import Course, Courses
from distcl.training.dispatch import Planner, Work, trainings_left
from distcl.training.events import Failure
from distcl.training.metrics import Matrix, Scores, average_accuracy, final_accuracy

COMMIT_SECONDS = 1
"""The journal may lag by this much. Scores are stored with the states, so a kill loses none."""
TPE_COHORT = 16
OBJECTIVES = {"final": final_accuracy, "average": average_accuracy}


def objective_curve(matrix: Matrix, objective: Objective) -> list[float]:
    return [OBJECTIVES[objective](matrix[:task]) for task in range(1, len(matrix) + 1)]


def describe(point: Point) -> str:
    return " ".join(f"{short_key(key)}={short_value(value)}" for key, value in point.items())


@dataclass(eq=False)
class Trial:
    number: int
    point: Point
    work: Work
    open: bool = True


class SearchPlanner(Planner):
    def __init__(self, base: Recipe, space: Space, options: SearchOptions, courses: Courses, folder: Folder) -> None:
        """Changes nothing in the folder until `go_live`, so it also serves to check and to plan."""
        super().__init__([])
        self.base, self.space, self.options, self.courses, self.folder = base, space, options, courses, folder
        self.study = Study(folder)
        self.budget = trial_budget(space, options)
        self.trials: list[Trial] = []
        """Those that this launch is about. The study may hold others."""
        self._known = {digest(trial.work.course.recipe.values): trial for trial in map(self._load, self.study.trials())}
        self._confirming: dict[int, list[Work]] = {}
        self._deadline = self._next_commit = math.inf
        self._cohorts: list[Cohort] = []
        if options.sampler == "tpe":
            for trial in self._known.values():
                if space.contains(trial.work.course.recipe.values):
                    self._enlist(trial)
            self._propose()
        for point in planned_points(space, options, base.settings.seed):
            self._add(point)
        self._form_cohorts()

    def go_live(self) -> None:
        self._next_commit = 0
        if self.options.minutes:
            self._deadline = time.time() + 60 * self.options.minutes
            for trial in self.trials:
                if self.study.trial(trial.number).state == TrialState.WAITING:
                    trial.work.start_by = self._deadline

    def review(self) -> None:
        late = time.time() > self._deadline
        # Past the time budget, trials that have not started wait for a later launch.
        active = [trial for trial in self.trials if not (late and trial.work.start_by < math.inf)]
        for cohort in self._cohorts:
            cohort.steer({trial.work for trial in active})
        pruned = {work for cohort in self._cohorts for work in cohort.pruned}
        for trial in active:
            self._record(trial, trial.work in pruned)
        if not any(trial.open for trial in active) and (late or not self._may_propose()):
            self._confirm()
        if time.monotonic() >= self._next_commit:
            self.study.journal.commit()
            self._next_commit = time.monotonic() + COMMIT_SECONDS

    def add_work(self) -> bool:
        if time.time() > self._deadline:
            before = len(self.works)
            self.review()
            return len(self.works) > before or any(work.wanted for work in self.works)
        if self.options.prune and any(trial.open for trial in self.trials):
            return False  # the next cohort learns from all of this one
        if not self._propose():
            return False
        self._form_cohorts()
        self.study.journal.commit()  # a proposal cannot be worked out again
        return True

    def pinned_states(self) -> set[str]:
        """Task 1 where a wider search could share it, and the leaders' last states, for their exemplars."""
        works = [trial.work for trial in self._known.values()]
        courses = (work.course for work in works)
        shareable = {each.keys[0] for each in courses if each.recipe.method.idle_settings(each.recipe.settings, 1)}
        ranked = sorted((work for work in works if work.done), key=self.score, reverse=True)
        return shareable.union(
            list(dict.fromkeys(w.course.keys[w.tasks - 1] for w in ranked))[: self.options.confirm or 1]
        )

    def planned_trainings(self) -> int:
        if self.options.prune:
            known = sum(cohort.trainings_left() for cohort in self._cohorts)
        else:
            known = trainings_left(trial.work for trial in self.trials)
        share = self.options.prune_budget if self.options.prune else 1
        unproposed = max(0, self.budget - len(self.trials)) * self.trials[0].work.tasks * share
        reruns = [work for works in self._confirming.values() for work in works if work.failure is None]
        return known + round(unproposed) + sum(work.tasks - work.scores.tasks for work in reruns)

    def course_of(self, point: Point) -> Course:
        try:
            return self.courses.for_search(self.base.changed(as_layer(point, self.space.origin)))
        except InputError as error:
            raise InputError(f"At the point {describe(point)}: {error}") from error

    def edge_courses(self) -> list[Course]:
        """Each value and each end of a range, so that a bad one is refused before TPE gets to it."""
        if self.options.sampler != "tpe":
            return []
        return [
            self.course_of(self.trials[0].point | {key: value})
            for key, values in self.space.dimensions.items()
            for value in (values if isinstance(values, list) else (values.low, values.high))
        ]

    def _new_work(self, name: str, course: Course) -> Work:
        tasks = min(len(course.keys), self.options.first_tasks or len(course.keys))
        work = Work(name, course, self.folder, tasks, until=0, keeps_result=False)
        self.works.append(work)
        return work

    def _load(self, stored: FrozenTrial) -> Trial:
        point, outcome = stored.user_attrs["point"], stored.user_attrs.get("outcome", {})
        work = self._new_work(f"trial {stored.number}", self.course_of(point))
        work.scores = Scores(outcome.get("matrix", []))
        if stored.state == TrialState.FAIL:
            work.failure = Failure(outcome["failure"], outcome["reason"])
        return Trial(stored.number, point, work, open=not stored.state.is_finished())

    def _add(self, point: Point) -> None:
        course = self.course_of(point)
        key = digest(course.recipe.values)
        if key not in self._known:
            number = self.study.add(self.space.encode(point), self.space.distributions(), {"point": point})
            self._known[key] = Trial(number, point, self._new_work(f"trial {number}", course))
            self._known[key].work.start_by = self._deadline
        self._enlist(self._known[key])

    def _enlist(self, trial: Trial) -> None:
        self.trials.append(trial)
        trial.work.until = trial.work.tasks
        # Divergence would only repeat. Other failures may have been the machine's or the environment's.
        if trial.work.failure and trial.work.failure.kind != "diverged":
            trial.work.failure = None

    def _may_propose(self) -> bool:
        return self.options.sampler == "tpe" and len(self.trials) < self.budget

    def _propose(self) -> bool:
        """One TPE point, or with pruning a whole cohort."""
        before = len(self.trials)
        for _ in range(-before % TPE_COHORT or TPE_COHORT if self.options.prune else 1):
            if not self._may_propose():
                break
            earlier = [(trial.work.course.recipe.values, self.study.trial(trial.number)) for trial in self.trials]
            if point := propose(self.space, earlier, self.base.settings.seed):
                self._add(point)
            else:
                self.budget = len(self.trials)
        return len(self.trials) > before

    def _form_cohorts(self) -> None:
        if self.options.prune:
            works = [trial.work for trial in self.trials]
            size = TPE_COHORT if self.options.sampler == "tpe" else len(works)
            self._cohorts = [Cohort(works[start : start + size], self.options) for start in range(0, len(works), size)]

    def _record(self, trial: Trial, pruned: bool) -> None:
        work = trial.work
        if not trial.open:
            reopened = work.wanted or (work.done and self.study.trial(trial.number).state != TrialState.COMPLETE)
            if not reopened:
                return
            trial.number, trial.open = self.study.reopen(trial.number), True
            work.name = f"trial {trial.number}"
        if not (work.started or work.done or work.failure or pruned):
            return
        curve = objective_curve(work.scores.matrix, self.options.objective)
        outcome: dict[str, Any] = {"matrix": work.scores.matrix}
        if work.done:
            state = TrialState.COMPLETE
        elif work.failure:
            state, outcome = (
                TrialState.FAIL,
                outcome | {"failure": work.failure.kind, "reason": work.failure.reason},
            )
        elif pruned:
            state = TrialState.PRUNED
        else:
            return self.study.advance(trial.number, curve)
        self.study.finish(trial.number, state, curve, outcome)
        trial.open = False
        self.study.set_note("seed_scores", {})  # the top may have changed

    def _confirm(self) -> None:
        """Rerun the top trials on further seeds. One that then fails is no longer among them."""
        if self.options.confirm is None:
            return
        by_number = {trial.number: trial for trial in self._known.values()}
        ranked = sorted(rank(self.study.results()), key=lambda result: (-(result.score or 0), result.number))
        distinct = {by_number[result.number].work.course.keys[-1]: result.number for result in reversed(ranked)}
        top = [result for result in ranked if result.number in distinct.values()][: self.options.confirm]
        for result in top:
            if result.number not in self._confirming:
                self._confirming[result.number] = self._reruns(by_number[result.number])
        reruns = {result: self._confirming[result] for result in (each.number for each in top)}
        if all(work.done or work.failure for works in reruns.values() for work in works):
            scores = {
                str(number): [self.score(work) for work in [by_number[number].work, *works]]
                for number, works in reruns.items()
                if all(work.done for work in works)
            }
            self.study.set_note("seed_scores", scores)

    def _reruns(self, trial: Trial) -> list[Work]:
        first = trial.work.course.recipe.settings.seed
        seeds = [(first + step) % 2**32 for step in range(1, self.options.confirm_seeds)]
        works = [
            self._new_work(f"trial {trial.number}, seed {seed}", self.course_of(trial.point | {"seed": seed}))
            for seed in seeds
        ]
        for work in works:
            work.until = work.tasks
        return works

    def score(self, work: Work) -> float:
        return OBJECTIVES[self.options.objective](work.scores.matrix)
