"""A study's trials as rows."""

from collections import Counter

from distcl.config.abbreviation import short_key, short_value
from distcl.json_types import Values
from distcl.report.escaping import to_csv
from distcl.search.results import StudyResult, TrialResult


def searched_keys(study: StudyResult) -> list[str]:
    return list(dict.fromkeys(key for trial in study.trials for key in trial.params))


def leaderboard(study: StudyResult, trials: list[TrialResult], base: Values) -> list[list[str]]:
    """The heading, then a row for each trial. `base` has the values of keys that a trial did not search."""
    keys, confirmed = searched_keys(study), any(trial.seed_scores for trial in trials)
    rows = [["Rank", "Trial", "Score", *(["Seed mean"] if confirmed else []), *map(short_key, keys)]]
    for rank, trial in enumerate(trials, 1):
        mean = [f"{trial.merit:.2f}" if trial.seed_scores else ""] if confirmed else []
        values = (short_value(trial.params.get(key, base[key])) for key in keys)
        rows.append([str(rank), str(trial.number), f"{trial.score:.2f}", *mean, *values])
    return rows


def tally(study: StudyResult) -> str:
    counts = Counter(
        "unfinished" if trial.state == "running" and not study.live else trial.state for trial in study.trials
    )
    counts["waiting"] = study.waiting
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "none"


def trials_csv(study: StudyResult, base: Values) -> str:
    keys = searched_keys(study)
    rows = [
        [
            trial.number,
            trial.state,
            trial.score,
            trial.merit if trial.seed_scores else None,
            trial.tasks,
            *(trial.params.get(key, base[key]) for key in keys),
            trial.reason,
        ]
        for trial in study.trials
    ]
    return to_csv([["trial", "state", "score", "seed_mean", "tasks", *keys, "reason"], *rows])
