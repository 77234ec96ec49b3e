"""A trial's complete settings, as YAML that `distcl train --config` runs."""

from distcl.json_types import Values
from distcl.search.results import StudyResult, TrialResult
from distcl.store.config_file import nested
from distcl.store.formats import FORMAT
from distcl.store.manifest import Manifest


def trial_config(manifest: Manifest, study: StudyResult, trial: TrialResult) -> Values:
    origin: Values = {
        "study": study.out,
        "trial": trial.number,
        "rank": study.ranking().index(trial) + 1,
        "score": trial.score,
        "metric": f"{study.objective} accuracy on held-out training images, in percent",
        "searched": list(trial.params),
        "revision": manifest.revision,
    }
    if manifest.code:
        origin["method_code"] = manifest.code.fingerprint
    if trial.seed_scores:
        origin["seed_scores"] = trial.seed_scores
    if trial.estimate is not None:
        origin["estimate"] = trial.estimate
    if (verdict := study.verdict) and verdict.trial == trial.number:
        origin["verdict"] = {key: vars(verdict)[key] for key in ("statement", "gain", "low", "high", "shown", "tied")}
    if manifest.first_tasks:
        origin["first_tasks"] = manifest.first_tasks
    values = manifest.settings | trial.params
    if not any(key.startswith("scenario.") for key in trial.params):
        values |= manifest.counts
    return {"format": FORMAT, "origin": origin, **nested(values)}
