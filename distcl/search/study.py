"""The Optuna study in a folder."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from distcl.config.keys import Values
from distcl.search.summary import State, Summary, TrialResult, rank
from distcl.store.folder import Folder
from distcl.store.formats import JOURNAL, Document
from distcl.store.journal import Journal

STUDY_NAME = "distcl"
OUTRANKED = "outranked"
"""The constraint on a trial that would be Optuna's best by its one score, though it is not the winner."""
_STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


class _OptunaJournal(Journal, BaseJournalBackend):
    """Has the format of Optuna's JournalFileBackend, but writes only on `commit`, and has no lock file of its own."""

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        super().__init__(folder, empty)
        self._lines = bytes(self.content).splitlines()

    def read_logs(self, log_number_from: int) -> list[Document]:
        return json.loads(b"[" + b",".join(self._lines[log_number_from:]) + b"]")

    def append_logs(self, logs: list[Document]) -> None:
        lines = [json.dumps(log, separators=(",", ":")).encode() for log in logs]
        self.append(b"".join(line + b"\n" for line in lines))
        self._lines += lines


@contextmanager
def _explaining_damage(folder: Folder) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise folder.damaged(JOURNAL) from error


class Study:
    """Nothing is written before `journal.commit` or `close`, which only the folder's driver may call."""

    def __init__(self, folder: Folder, empty: bool = False) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder = folder
        with _explaining_damage(folder):
            self.journal = _OptunaJournal(folder, empty)
            self.storage = JournalStorage(self.journal)
            if not self.storage.get_all_studies():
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

    def advance(self, number: int, curve: list[float]) -> bool:
        """Returns whether the curve has grown."""
        trial, trial_id = self.trial(number), self._trial_id(number)
        if trial.state == TrialState.WAITING:
            self.storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        for task in range(len(trial.intermediate_values), len(curve)):
            self.storage.set_trial_intermediate_value(trial_id, task + 1, curve[task])
        return len(trial.intermediate_values) < len(curve)

    def finish(self, number: int, state: TrialState, curve: list[float], outcome: Values) -> None:
        self.advance(number, curve)
        trial_id = self._trial_id(number)
        self.storage.set_trial_user_attr(trial_id, "outcome", outcome)
        self.storage.set_trial_state_values(trial_id, state, curve[-1:] if state == TrialState.COMPLETE else None)

    @property
    def notes(self) -> Document:
        return self.storage.get_study_user_attrs(self.id)

    def set_note(self, name: str, value: object) -> None:
        if self.notes.get(name) != value:
            self.storage.set_study_user_attr(self.id, name, value)

    def note_space(self, outside: list[int], seeds: list[int]) -> None:
        """The trials `outside` stay in the study, and cannot win it. `seeds` are repeats, and so no trial's own."""
        for name, value in (("outside", outside), ("seeds", seeds)):
            if value != self.notes.get(name, []):
                self.set_note(name, value)

    def result(self, trial: FrozenTrial) -> TrialResult:
        outcome, notes, name = trial.user_attrs.get("outcome", {}), self.notes, str(trial.number)
        point = trial.user_attrs["point"]
        return TrialResult(
            trial.number,
            {key: value for key, value in point.items() if key != "seed" or [value] != notes.get("seeds", [])[:1]},
            _STATES[trial.state],
            trial.value if trial.state == TrialState.COMPLETE else None,
            len(trial.intermediate_values),
            list(trial.intermediate_values.values()),
            outcome.get("matrix", []),
            outcome.get("reason"),
            (notes.get("seed_scores") or {}).get(name, []),
            (notes.get("estimates") or {}).get(name),
            outcome.get("images"),
            outcome.get("interval"),
            outcome.get("loss"),
            trial.number not in notes.get("outside", []),
            outcome.get("spent"),
        )

    def summary(self) -> Summary:
        trials = self.trials()
        with _explaining_damage(self.folder):
            results = [self.result(trial) for trial in trials if trial.state != TrialState.WAITING]
        return Summary(results, len(trials) - len(results), self.notes)

    def close(self) -> None:
        """Leaves a journal whose best trial is distcl's winner, and its summary."""
        self.journal.commit()
        summary = self.summary()
        ranking = rank(summary.trials)
        complete = (trial for trial in summary.trials if trial.state == "complete")
        by_score = sorted(complete, key=lambda trial: (-(trial.score or 0), trial.number))
        outranked = {trial.number for trial in by_score[: by_score.index(ranking[0])]} if ranking else set()
        if outranked != {trial.number for trial in self.trials() if trial.constraints.get(OUTRANKED)}:
            self._rewrite(outranked)
        self.journal.merge()
        summary.write(self.journal)

    def _rewrite(self, outranked: set[int]) -> None:
        """Optuna cannot change a finished trial, so the journal is made anew, with what optuna-dashboard has added."""
        self.journal.merge()
        journal = _OptunaJournal(self.folder, empty=True)
        storage = JournalStorage(journal)
        for old in self.storage.get_all_studies():
            new = storage.create_new_study(old.directions, old.study_name)
            for key, value in old.user_attrs.items():
                storage.set_study_user_attr(new, key, value)
            for key, value in old.system_attrs.items():
                storage.set_study_system_attr(new, key, value)
            for trial in self.storage.get_all_trials(self.storage.get_study_id_from_name(old.study_name), False):
                is_outranked = trial.number in outranked
                if old.study_name == STUDY_NAME and is_outranked != bool(trial.constraints.get(OUTRANKED)):
                    trial = _with_constraint(trial, is_outranked)
                storage.create_new_trial(new, trial)
        journal.commit()
        self.journal, self.storage, self.id = journal, storage, storage.get_study_id_from_name(STUDY_NAME)

    def _trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.id, number)


def _with_constraint(trial: FrozenTrial, violated: bool) -> FrozenTrial:
    marked = copy.copy(trial)  # set_constraint would not replace an earlier value
    constraint = optuna.trial.create_trial(value=0, constraints={OUTRANKED: violated}).system_attrs
    marked.system_attrs = trial.system_attrs | constraint
    return marked
