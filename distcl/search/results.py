"""What a study has found. Reading a finished one needs neither Ray, torch nor Optuna."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from distcl.config.keys import Values
from distcl.metrics import Matrix
from distcl.search.summary import Summary, TrialResult, rank
from distcl.store.driver_lock import is_live
from distcl.store.folder import Folder
from distcl.store.formats import STARTING_SETTINGS, Document
from distcl.store.journal import Usage
from distcl.store.manifest import read_manifest
from distcl.store.state_store import StateStore

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Reference:
    """The starting settings, on the same seed and held-out images as the trials."""

    params: Values
    """The starting value of each searched setting."""
    score: float | None = None
    """Null until the verdict has run it, or if it failed."""
    interval: list[float] | None = None
    matrix: Matrix = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    """The winner against the starting settings, on seeds and held-out images that had no part in choosing it."""

    trial: int
    statement: str
    gain: float | None = None
    """In points. This and its 95% interval are null if they could not be measured."""
    low: float | None = None
    high: float | None = None
    shown: bool = False
    """Whether the whole interval is above 0."""
    seeds: list[int] = field(default_factory=list)
    winner_scores: list[float] = field(default_factory=list)
    reference_scores: list[float] = field(default_factory=list)
    images: int = 0
    """How many different images those scores are from."""
    tied: list[int] = field(default_factory=list)
    """The other finalists whose scores cannot be told from the winner's."""
    inert: list[str] = field(default_factory=list)
    """The searched settings that changed no result at all."""
    no_effect: list[str] = field(default_factory=list)
    """Those that changed results, but by no more than noise explains."""
    tasks_trained: int = 0
    """For the reference and all verdicts of the study. The study's own count leaves them out."""
    winner_failed: bool = False
    """Whether the winner failed on a fresh seed, while the starting settings never did."""


@dataclass(frozen=True)
class StudyResult:
    out: str
    trials: list[TrialResult]
    best: TrialResult | None
    """The highest-ranked trial. It may be worse than the starting settings, so train with `recommended`."""
    tasks_trained: int
    """Task trainings really done, over all launches."""
    waiting: int
    """Planned trials that have not started."""
    objective: str
    live: bool
    test: Document | None
    """The test results of the recommended settings, if the search ended by training them on all data."""
    revision: int = 1
    """Of the method. Every trial of a study has the same."""
    device_hours: float = 0
    """How long its runs have held their GPUs, or without any their cores, over all launches."""
    reference: Reference = field(default_factory=lambda: Reference({}))
    verdict: Verdict | None = None
    impossible_points: int = 0
    """How many points were left out, because their settings cannot be trained."""
    gain_shares: dict[str, float] = field(default_factory=dict)
    """After a race: each of the best trial's changes, with the share of its gain that the race's model gives it."""
    seconds_left: float | None = field(default=None, compare=False)
    """While it runs: an estimate, which includes the verdict's runs."""
    recommended: Values | None = field(init=False)
    """The searched settings to train with: the best trial's, or the starting ones if that did worse."""

    def __post_init__(self) -> None:
        params = self.reference.params if self.keeps_starting_settings else self.best and self.best.params
        object.__setattr__(self, "recommended", params)

    @property
    def keeps_starting_settings(self) -> bool:
        return self.best is not None and did_worse(self.best, self.verdict, self.reference.score)

    @property
    def tested(self) -> str:
        """What `test` is of. A later verdict may have changed what is recommended."""
        is_start = self.test and self.test["out"].partition("?")[0].endswith(f"/{STARTING_SETTINGS}")
        return "starting settings" if is_start else "winner"

    def ranking(self) -> list[TrialResult]:
        return rank(self.trials)

    def rows(self) -> list[Values]:
        """One for each trial, with a value for every searched setting."""
        return [
            {"trial": trial.number, "state": trial.state, "score": trial.score, "seed_mean": trial.seed_mean}
            | {"tasks": trial.tasks, **self.reference.params, **trial.params, "reason": trial.reason}
            | dict(zip(("low", "high"), trial.interval or (None, None), strict=True))
            | {"images": trial.images, "estimate": trial.estimate}
            for trial in self.trials
        ]

    def to_dataframe(self) -> "DataFrame":
        """A row for each trial, with the columns of `distcl export --csv`."""
        from pandas import DataFrame

        figures = dict.fromkeys(("score", "seed_mean", "low", "high", "estimate"), float) | {"images": "Int64"}
        return DataFrame(self.rows()).astype(figures) if self.trials else DataFrame()


def did_worse(best: TrialResult, verdict: Verdict | None, reference_score: float | None) -> bool:
    """Than the starting settings: by the verdict if it has a figure, and otherwise on the search's own images."""
    if verdict and (verdict.gain is not None or verdict.winner_failed):
        return verdict.winner_failed or (verdict.gain or 0) < 0
    return reference_score is not None and reference_score > (best.score or 0)


def starting_values(trials: list[TrialResult], settings: Values) -> Values:
    return {key: settings[key] for trial in trials for key in trial.params}


def read_study(folder: Folder, live: bool | None = None) -> StudyResult:
    manifest = read_manifest(folder, "study")
    trials, waiting, notes = Summary.read(folder) or _replay_journal(folder)
    best = next(iter(rank(trials)), None)

    def about_best(name: str) -> Document | None:
        return note if (note := notes.get(name)) and best and note["trial"] == best.number else None

    verdict, usage, live = about_best("verdict"), Usage.read(folder), is_live(folder) if live is None else live
    return StudyResult(
        out=folder.location,
        trials=trials,
        best=best,
        tasks_trained=StateStore(folder).tasks_trained(),
        waiting=waiting,
        objective=str(manifest.fixed["--objective"]),
        live=live,
        test=about_best("test"),
        revision=manifest.revision,
        device_hours=usage.hours,
        reference=Reference(starting_values(trials, manifest.settings), **notes.get("reference") or {}),
        verdict=Verdict(**verdict) if verdict else None,
        impossible_points=notes.get("impossible", 0),
        gain_shares=(about_best("gain_shares") or {}).get("shares", {}),
        seconds_left=usage.seconds_left() if live else None,
    )


def _replay_journal(folder: Folder) -> Summary:
    from distcl.search.study import Study  # not at the top, since it imports Optuna

    return Study(folder).summary()
