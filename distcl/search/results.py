"""What a study has found. Reading it needs neither Ray, torch nor Optuna."""

from dataclasses import dataclass
from statistics import fmean

from distcl.json_types import Values
from distcl.metrics import Matrix
from distcl.search.ledger import Ledger, State, explaining_damage, journal_lines
from distcl.store.driver_lock import is_live
from distcl.store.folder import Folder
from distcl.store.formats import Document
from distcl.store.manifest import read_manifest
from distcl.store.state_store import StateStore
from distcl.store.usage import Usage


@dataclass(frozen=True)
class TrialResult:
    number: int
    params: Values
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
    """Task trainings really done, over all launches."""
    waiting: int
    """Planned trials that have not started."""
    objective: str
    live: bool
    test: Document | None
    """The winner's test results, if the search ended by training it on all data."""
    revision: int = 1
    """Of the method. Every trial of a study has the same."""
    device_hours: float = 0
    """How long its trials have held their GPUs, or without any their cores, over all launches."""

    def ranking(self) -> list[TrialResult]:
        return rank(self.trials)


def rank(trials: list[TrialResult]) -> list[TrialResult]:
    """Complete trials, best first. Those confirmed on several seeds go before the rest."""
    complete = (trial for trial in trials if trial.state == "complete")
    return sorted(complete, key=lambda trial: (not trial.seed_scores, -(trial.merit or 0), trial.number))


def trial_results(ledger: Ledger) -> list[TrialResult]:
    seed_scores = ledger.notes.get("seed_scores") or {}
    return [
        TrialResult(
            entry.number,
            entry.notes["point"],
            entry.state,
            entry.score,
            len(entry.curve),
            list(entry.curve),
            entry.notes.get("outcome", {}).get("matrix", []),
            entry.notes.get("outcome", {}).get("reason"),
            seed_scores.get(str(entry.number), []),
        )
        for entry in ledger.entries()
        if entry.state
    ]


def read_study(folder: Folder, live: bool | None = None) -> StudyResult:
    manifest = read_manifest(folder, "study")
    ledger = Ledger()
    with explaining_damage(folder):
        ledger.catch_up(journal_lines(folder))
        trials = trial_results(ledger)
    best = next(iter(rank(trials)), None)
    test = ledger.notes.get("test")
    return StudyResult(
        out=folder.location,
        trials=trials,
        best=best,
        tasks_trained=StateStore(folder).tasks_trained(),
        waiting=len(ledger.entries()) - len(trials),
        objective=str(manifest.fixed["--objective"]),
        live=is_live(folder) if live is None else live,
        test=test if test and best and test["trial"] == best.number else None,
        revision=manifest.revision,
        device_hours=Usage.read(folder).hours,
    )
