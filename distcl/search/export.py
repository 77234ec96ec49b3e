"""A trial's complete settings, as YAML that `distcl train --config` runs."""

from typing import Any

from distcl.search.results import StudyResult, TrialResult
from distcl.store.config_file import nested
from distcl.store.formats import FORMAT


def trial_config(manifest: dict[str, Any], study: StudyResult, trial: TrialResult) -> dict[str, Any]:
    origin: dict[str, Any] = {
        "study": study.out,
        "trial": trial.number,
        "rank": study.ranking().index(trial) + 1,
        "score": trial.score,
        "metric": f"{study.objective} accuracy on held-out training images, in percent",
        "searched": list(trial.params),
    }
    if trial.seed_scores:
        origin["seed_scores"] = trial.seed_scores
    if manifest["fixed"]["--first-tasks"]:
        origin["first_tasks"] = manifest["fixed"]["--first-tasks"]
    values = manifest["settings"] | trial.params
    if not any(key.startswith("scenario.") for key in trial.params):
        values |= manifest["counts"]
    return {"format": FORMAT, "origin": origin, **nested(values)}
