"""A study's best settings in full, as YAML that `distcl train --config` runs."""

from typing import cast

from distcl.config.keys import Json, Values
from distcl.config.validation import with_one_limit
from distcl.config.yaml_file import Entry
from distcl.search.results import StudyResult
from distcl.search.summary import TrialResult
from distcl.store.config_file import nested
from distcl.store.formats import FORMAT
from distcl.store.manifest import Manifest


def best_configs(manifest: Manifest, study: StudyResult, count: int) -> list[Values]:
    """The starting settings come first if the winner did worse."""
    entries = [*([None] if study.keeps_starting_settings else []), *study.ranking()]
    return [_config(manifest, study, trial, rank) for rank, trial in enumerate(entries[:count], 1)]


def _config(manifest: Manifest, study: StudyResult, trial: TrialResult | None, rank: int) -> Values:
    params = trial.params if trial else {}
    origin: Values = {
        "study": study.out,
        "trial": trial.number if trial else None,
        "rank": rank,
        "score": (trial or study.reference).score,
        "metric": f"{study.objective} accuracy on held-out training images, in percent",
        "searched": list((trial or study.reference).params),
        "classes": manifest.counts["scenario.classes"],
        "revision": manifest.revision,
    }
    if manifest.code:
        origin["method_code"] = manifest.code.fingerprint
    if trial and trial.seed_scores:
        origin["seed_scores"] = trial.seed_scores
    if trial and trial.estimate is not None:
        origin["estimate"] = trial.estimate
    if (verdict := study.verdict) and (trial is None or verdict.trial == trial.number):
        origin["verdict"] = {key: vars(verdict)[key] for key in ("statement", "gain", "low", "high", "shown", "tied")}
    if manifest.first_tasks:
        origin["first_tasks"] = manifest.first_tasks
    tuned = with_one_limit({key: Entry(value, "the trial") for key, value in params.items()})
    values = manifest.settings | {key: cast(Json, entry.value) for key, entry in tuned.items()}
    return {"format": FORMAT, "origin": origin, **nested(values)}
