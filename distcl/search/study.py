"""The Optuna study in a folder, as its one driver writes it."""

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import JournalStorage
from optuna.trial import FrozenTrial, TrialState

from distcl.json_types import Json, Values
from distcl.search.journal import Journal
from distcl.search.ledger import Ledger, explaining_damage
from distcl.search.results import TrialResult, trial_results
from distcl.store.folder import Folder

STUDY_NAME = "distcl"


class Study:
    def __init__(self, folder: Folder, empty: bool = False) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with explaining_damage(folder):
            self.journal = Journal(folder, empty)
            self.storage = JournalStorage(self.journal)
        self._ledger = Ledger()
        if not self.journal.lines:
            self.storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE], STUDY_NAME)
        self.id = self.storage.get_study_id_from_name(STUDY_NAME)

    def trials(self) -> list[FrozenTrial]:
        """One for each point. Optuna cannot reopen a finished trial, so a new trial may have replaced it."""
        everything = self.storage.get_all_trials(self.id, deepcopy=False)
        replaced = {trial.user_attrs.get("replaces") for trial in everything}
        return [trial for trial in everything if trial.number not in replaced]

    def trial(self, number: int) -> FrozenTrial:
        return self.storage.get_trial(self._trial_id(number))

    def add(self, params: Values, distributions: dict[str, BaseDistribution], notes: Values) -> int:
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

    def finish(self, number: int, state: TrialState, curve: list[float], outcome: Values) -> None:
        self.advance(number, curve)
        trial_id = self._trial_id(number)
        self.storage.set_trial_user_attr(trial_id, "outcome", outcome)
        self.storage.set_trial_state_values(trial_id, state, curve[-1:] if state == TrialState.COMPLETE else None)

    def note(self, name: str) -> Json:
        return self.storage.get_study_user_attrs(self.id).get(name)

    def set_note(self, name: str, value: Json) -> None:
        if self.note(name) != value:
            self.storage.set_study_user_attr(self.id, name, value)

    def results(self) -> list[TrialResult]:
        self._ledger.catch_up(self.journal.lines)
        return trial_results(self._ledger)

    def _trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.id, number)
