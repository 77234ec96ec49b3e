"""A study's trials as a leaderboard, as a count of their states and as CSV."""

from collections import Counter

from distcl.config.keys import Values, short_key, short_value
from distcl.report.text import Rows, counted, percent, to_csv, without_empty_columns
from distcl.search.results import StudyResult

MOST_SETTING_COLUMNS = 8
CHANGES = "Changes from the starting settings"
KEEP_STARTING_SETTINGS = "The best trial did worse than the starting settings. Keep those: the export holds them."
NO_VERDICT = "There is no verdict yet on whether the search has gained. Its command gives one, without --no-verdict."


def leaderboard(study: StudyResult, length: int) -> Rows:
    """The heading, a row for each of the best trials, and one for the reference."""
    trials, reference = study.ranking()[:length], study.reference

    is_wide = len(reference.params) > MOST_SETTING_COLUMNS

    def cells(values: Values) -> list[str]:
        changes = (f"{short_key(k)}={short_value(each)}" for k, each in values.items() if each != reference.params[k])
        return [" ".join(changes)] if is_wide else list(map(short_value, values.values()))

    def row(names: list[str], interval: list[float] | None, params: Values, *figures: float | None) -> list[str]:
        score, *means = ("" if each is None else percent(each) for each in figures)
        bounds = "{:.1f}–{:.1f}".format(*interval) if interval else ""
        return [*names, score, bounds, *means, *cells(reference.params | params)]

    settings = [CHANGES] if is_wide else map(short_key, reference.params)
    rows = [["Rank", "Trial", "Score", "95% interval", "Seed mean", "Estimate", *settings]]
    for rank, trial in enumerate(trials, 1):
        names = [str(rank), str(trial.number)]
        rows.append(row(names, trial.interval, trial.params, trial.score, trial.seed_mean, trial.estimate))
    if reference.score is not None:
        rows.append(row(["", "reference"], reference.interval, {}, reference.score, None, None))
    return without_empty_columns(rows)


def gain_table(study: StudyResult) -> Rows:
    """The best trial's changes, largest first. It is empty if the verdict has shown no gain to share out."""
    is_gain = study.verdict.shown if study.verdict else not study.keeps_starting_settings
    if not (study.best and study.gain_shares and is_gain):
        return []
    start, best = study.reference.params, study.best.params
    shares = study.gain_shares.items()
    rows = [[key, short_value(start[key]), short_value(best[key]), f"{round(100 * share)}%"] for key, share in shares]
    return [["Setting", "From", "To", "Share of the gain"], *rows]


def scored_on(study: StudyResult) -> str:
    images = f"{study.best.images:,} " if study.best and study.best.images else ""
    return f"{study.objective} accuracy on {images}held-out training images"


def tally(study: StudyResult) -> str:
    counts = Counter(
        "unfinished" if trial.state == "running" and not study.live else trial.state for trial in study.trials
    )
    counts["waiting"] = study.waiting
    outside = sum(not trial.in_space for trial in study.trials)
    text = ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "none"
    text += f", of which {outside} outside the latest space and not ranked" if outside else ""
    return text + (
        f"; {counted(study.impossible_points, 'impossible point')} left out" if study.impossible_points else ""
    )


def trials_csv(study: StudyResult) -> str:
    rows = study.rows()
    heading = list(rows[0]) if rows else ["trial", "state", "score", "seed_mean", "tasks", "reason"]
    return to_csv([heading, *(list(row.values()) for row in rows)])
