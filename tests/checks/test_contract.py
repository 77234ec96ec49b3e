"""The shipped checks pass every built-in method, and catch the faults that they are there for."""

from pathlib import Path

import pytest

from distcl.checks.contract.subject import Subject
from distcl.checks.contract.suite import CHECKS, run_checks
from distcl.experiment.resolved_config import as_layer
from distcl.plugins.registry import BUILT_IN
from helpers import ROOT, cli, experiments, run

HEADER = """
import numpy as np, torch, distcl
from distcl.methods.er import Er

class Faulty(Er):
"""
FAULTS = {
    "spells_its_overrides": "def consolidates(self, task): pass",
    "learns": "def loss(self, task, batch): return 0 * super().loss(task, batch)",
    "follows_its_seed": "def loss(self, task, batch): return np.random.uniform(1, 2) * super().loss(task, batch)",
    "carries_its_state": "def consolidate(self, task): self.mean = task.features(task.rows).mean(0)",
    "resumes_within_a_task": """steps = 0
    def loss(self, task, batch):
        self.steps += 1
        return super().loss(task, batch) / self.steps""",
    "keeps_its_budget": "def consolidate(self, task): task.keep(task.rows[:3])",
    "declares_idle_settings_truly": "idle_settings = classmethod(lambda *_: {'method.replay_share'})",
    # A-GEM through a surrogate loss, which sees only its own worker's part of each gradient.
    "agrees_on_two_workers": """def loss(self, task, batch):
        loss = super().loss(task, batch)
        gradient, = torch.autograd.grad(loss, self.backbone.layers[0][0].weight, retain_graph=True)
        return loss / gradient.norm()""",
}


def breaches(method, checks=CHECKS):
    subject = Subject(as_layer({"method.name": str(method)}, "test"), experiments())
    return {each.check: each.breach for each in run_checks(subject, checks) if each.breach}


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [*BUILT_IN, *sorted(map(str, ROOT.glob("examples/*.py")))], ids=lambda m: Path(m).stem
)
def test_it_keeps_the_contract_on_one_and_two_workers(method):
    assert breaches(method) == {}


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_each_check_catches_its_fault(check):
    Path("faulty.py").write_text(f"{HEADER}    {FAULTS[check.__name__]}")
    (breach,) = breaches("faulty.py", [check]).values()
    assert "Error" not in breach


@pytest.mark.slow
def test_the_command_runs_every_check_and_fails_if_one_does():
    Path("faulty.py").write_text(f"{HEADER}    {FAULTS['spells_its_overrides']}")
    outcome = run("check", "faulty.py")
    assert (outcome.status, outcome.out.count("passed"), outcome.out.count("FAILED")) == (1, len(CHECKS) - 1, 1)
    assert "Did you mean consolidate?" in outcome.out


def test_a_wrong_name_is_one_error():
    outcome = cli("check", "agme")
    assert (outcome.status, outcome.out) == (2, "")
    assert "Did you mean agem?" in outcome.err
