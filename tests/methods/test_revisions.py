"""A built-in method's results may change only with its revision.

After raising one, run this file to record the new result: PYTHONPATH=tests python tests/methods/test_revisions.py
"""

import json
from pathlib import Path

import pytest
import torch

from distcl.checks.contract.two_workers import DoublePrecision
from distcl.data.augment import normalise
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.hashing import array_digest
from distcl.methods.er import Er
from distcl.plugins.registry import BUILT_IN
from helpers import CPU, experiments, learn_tasks, resolved

RECORD = Path(__file__).with_name("smoke_results.json")
TOLERANCE = 1e-6


def smoke_result(settings):
    """From the recorded settings, since a preset may change without a new revision."""
    case = experiments().for_test(ResolvedConfig.from_stored(settings))
    pixels = case.stream.scored.images.read(case.stream.tasks[0].scored_rows[:1], CPU.device)
    with DoublePrecision():
        state = learn_tasks(case)
        logits = state.restore(case.config).eval()(normalise(pixels, case.config.settings.images))
    return {
        "revision": case.config.revision,
        "key": case.keys[-1],
        "exemplars": array_digest(state.memory.rows),
        "losses": [task["loss"] for task in state.scores.history if task["steps"]],
        "logits": logits[0].tolist(),
    }


def differences(method):
    recorded = json.loads(RECORD.read_text())[method]
    found = smoke_result(recorded["settings"])
    expected = recorded | {
        name: pytest.approx(recorded[name], rel=TOLERANCE, abs=1e-8) for name in ("losses", "logits")
    }
    return [name for name, value in found.items() if value != expected[name]]


@pytest.mark.parametrize("method", BUILT_IN)
def test_results_and_state_keys_are_those_of_the_recorded_revision(method):
    assert "revision" in vars(resolved(method).method)
    assert differences(method) == [], "Make the change a setting, or raise the revision and run this file."


def test_a_small_change_to_a_method_is_caught(monkeypatch):
    loss = Er.loss
    monkeypatch.setattr(Er, "loss", lambda *arguments: 1.0001 * loss(*arguments))
    assert "losses" in differences("er")


if __name__ == "__main__":
    torch.set_num_threads(1)
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for name in BUILT_IN:
        config = resolved(name)
        if config.revision > record.get(name, {}).get("revision", 0):
            record[name] = smoke_result(config.values) | {"settings": config.values}
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in record.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
