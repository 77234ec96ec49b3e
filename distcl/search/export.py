"""A trial's complete settings, as YAML that `distcl train --config` runs."""

from typing import Any

import yaml

from distcl.config.settings import SECTIONS
from distcl.search.results import StudyResult, TrialResult
from distcl.storage import FORMAT


class _Dumper(yaml.SafeDumper):
    """Sections as blocks, and lists on one line."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)


def nested(values: dict[str, Any]) -> dict[str, Any]:
    document = {key: value for key, value in values.items() if "." not in key}
    for section in SECTIONS:
        prefix = f"{section}."
        document[section] = {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
    return document


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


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
