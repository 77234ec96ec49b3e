"""The Optuna study in a folder. It needs neither Ray nor torch."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial, TrialState

from distcl.errors import InputError
from distcl.search.journal import JOURNAL, Journal
from distcl.storage import Folder
from distcl.training.driver_lock import is_live
from distcl.training.metrics import Matrix
from distcl.training.output import read_manifest
from distcl.training.state_store import StateStore

STUDY_NAME = "distcl"
State = Literal["complete", "pruned", "failed", "running"]
_STATES: dict[TrialState, State] = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
    TrialState.RUNNING: "running",
}


@dataclass(frozen=True)
class TrialResult:
    number: int
    params: dict[str, Any]
    state: State
    score: float | None
    """The objective on the held-out images. Only a complete trial has one."""
    tasks: int
    """How many tasks it has learnt."""
    curve: list[float]
    """The objective as it stood after each of them."""
    matrix: Matrix
    reason: str | None
    """Why it failed."""
    seed_scores: list[float]
    """Its score on each seed, if it was confirmed on several."""

    @property
    def merit(self) -> float | None:
        return fmean(self.seed_scores) if self.seed_scores else self.score


@dataclass(frozen=True)
class StudyResult:
    out: str
    trials: list[TrialResult]
    best: TrialResult | None
    tasks_trained: int
    """Task trainings really carried out, over all launches."""
    waiting: int
    """Planned trials that have not started."""
    objective: str
    live: bool
    test: dict[str, Any] | None
    """The winner's test results, if the search ended by training it on all data."""

    def ranking(self) -> list[TrialResult]:
        return rank(self.trials)


def rank(trials: list[TrialResult]) -> list[TrialResult]:
    """Complete trials, best first. Those confirmed on several seeds go before the rest."""
    complete = (trial for trial in trials if trial.state == "complete")
    return sorted(complete, key=lambda trial: (not trial.seed_scores, -(trial.merit or 0), trial.number))


class Study:
    def __init__(self, folder: Folder) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder = folder
        try:
            self.journal = Journal(folder)
            self.storage = JournalStorage(self.journal)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{JOURNAL} in {folder} is damaged. Delete it and rerun the search to rebuild it."
            ) from error
        if not self.journal.lines:
            self.storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE], STUDY_NAME)
        self.id = self.storage.get_study_id_from_name(STUDY_NAME)

    def trials(self) -> list[FrozenTrial]:
        """One for each point. Optuna cannot reopen a trial, so a later one may stand in for it."""
        everything = self.storage.get_all_trials(self.id, deepcopy=False)
        replaced = {trial.user_attrs.get("replaces") for trial in everything}
        return [trial for trial in everything if trial.number not in replaced]

    def trial(self, number: int) -> FrozenTrial:
        return self.storage.get_trial(self._trial_id(number))

    def add(self, params: dict[str, Any], distributions: dict[str, BaseDistribution], notes: dict[str, Any]) -> int:
        template = optuna.trial.create_trial(
            state=TrialState.WAITING, params=params, distributions=distributions, user_attrs=notes
        )
        return self.storage.get_trial_number_from_id(self.storage.create_new_trial(self.id, template))

    def reopen(self, number: int) -> int:
        old = self.trial(number)
        return self.add(old.params, old.distributions, {"point": old.user_attrs["point"], "replaces": number})

    def advance(self, number: int, curve: list[float]) -> None:
        trial, trial_id = self.trial(number), self._trial_id(number)
        if trial.state == TrialState.WAITING:
            self.storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        for task in range(len(trial.intermediate_values), len(curve)):
            self.storage.set_trial_intermediate_value(trial_id, task + 1, curve[task])

    def finish(self, number: int, state: TrialState, curve: list[float], outcome: dict[str, Any]) -> None:
        self.advance(number, curve)
        trial_id = self._trial_id(number)
        self.storage.set_trial_user_attr(trial_id, "outcome", outcome)
        self.storage.set_trial_state_values(trial_id, state, curve[-1:] if state == TrialState.COMPLETE else None)

    def note(self, name: str) -> Any:
        return self.storage.get_study_user_attrs(self.id).get(name)

    def set_note(self, name: str, value: Any) -> None:
        if self.note(name) != value:
            self.storage.set_study_user_attr(self.id, name, value)

    def results(self) -> list[TrialResult]:
        seed_scores = self.note("seed_scores") or {}
        return [
            TrialResult(
                trial.number,
                trial.user_attrs["point"],
                _STATES[trial.state],
                trial.value if trial.state == TrialState.COMPLETE else None,
                len(trial.intermediate_values),
                list(trial.intermediate_values.values()),
                trial.user_attrs.get("outcome", {}).get("matrix", []),
                trial.user_attrs.get("outcome", {}).get("reason"),
                seed_scores.get(str(trial.number), []),
            )
            for trial in self.trials()
            if trial.state in _STATES
        ]

    def _trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.id, number)


def read_study(folder: Folder, live: bool | None = None) -> StudyResult:
    manifest = read_manifest(folder, "study")
    study = Study(folder)
    trials = study.results()
    best = next(iter(rank(trials)), None)
    test = study.note("test")
    return StudyResult(
        out=folder.location,
        trials=trials,
        best=best,
        tasks_trained=StateStore(folder).tasks_trained(),
        waiting=len(study.trials()) - len(trials),
        objective=manifest["fixed"]["--objective"],
        live=is_live(folder) if live is None else live,
        test=test if test and best and test["trial"] == best.number else None,
    )
