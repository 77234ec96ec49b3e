"""A study's trials as plain values, and the stored copy of them that spares a reader from importing Optuna."""

from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from distcl.config.keys import Values
from distcl.errors import InputError
from distcl.metrics import Matrix
from distcl.store.folder import Folder
from distcl.store.formats import SUMMARY, Document
from distcl.store.journal import Journal

State = Literal["complete", "pruned", "failed", "running"]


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
    """Its score on each seed, if it was run on several."""
    estimate: float | None = None
    """In a race, the score to expect of it on average, from all that the race has seen."""
    images: int | None = field(default=None, compare=False)
    """How many held-out images gave the score. This and the next two are None if they are unknown."""
    interval: list[float] | None = field(default=None, compare=False)
    """The score's 95% interval, for the chance in which images were held out."""
    loss: float | None = field(default=None, compare=False)
    """The training loss at its end."""
    in_space: bool = True
    """False if the latest launch's space or settings rule it out. It is then not ranked."""
    spent: int | None = field(default=None, compare=False)
    """The task trainings that the search had planned up to this trial's end. None if that is unknown."""

    @property
    def seed_mean(self) -> float | None:
        return fmean(self.seed_scores) if self.seed_scores else None

    @property
    def merit(self) -> float | None:
        """What it is ranked by."""
        return next((each for each in (self.estimate, self.seed_mean) if each is not None), self.score)


class Summary(NamedTuple):
    """All that results need of a journal. Replaying a long journal is slow."""

    trials: list[TrialResult]
    waiting: int
    notes: Document

    def write(self, journal: Journal) -> None:
        trials = [vars(trial) for trial in self.trials]
        journal.folder.write_json(SUMMARY, self._asdict() | {"trials": trials, "journal": journal.checksum})

    @classmethod
    def read(cls, folder: Folder) -> "Summary | None":
        """None if it is missing, damaged or older than the journal, which has all that it holds."""
        with suppress(InputError, KeyError, TypeError):
            if (stored := folder.read_json(SUMMARY)) and stored["journal"] == Journal(folder).checksum:
                return cls([TrialResult(**trial) for trial in stored["trials"]], stored["waiting"], stored["notes"])
        return None


def rank(trials: list[TrialResult]) -> list[TrialResult]:
    """Complete trials, best first. Those that were raced, and then those run on several seeds, go before the rest."""

    def place(trial: TrialResult) -> tuple[int, float, int]:
        return 0 if trial.estimate is not None else 1 if trial.seed_scores else 2, -(trial.merit or 0), trial.number

    return sorted((trial for trial in trials if trial.state == "complete" and trial.in_space), key=place)
