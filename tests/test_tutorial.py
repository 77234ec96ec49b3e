"""Runs the commands of docs/tutorial.md, and checks what the page says of their results."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import distcl
from helpers import ROOT, needs_isolation, uses_ray

pytestmark = [pytest.mark.slow, uses_ray, needs_isolation]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def without_figures(text):
    """Figures differ between processors, and the width of a column with them."""
    return " ".join(re.sub(r"[-+]?\d[\d.,]*|─+", "#", text).split())


def test_the_tutorial_goes_from_poor_settings_to_an_exported_config_that_is_far_better():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks("sh"))],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout

    shown = [line for block in blocks("text") for line in block.splitlines() if line != "…" and "tied" not in line]
    printed = without_figures(done.stdout)
    assert [line for line in shown if without_figures(line) not in printed] == []

    before, study, after = map(distcl.read, ("before", "study", "after"))
    assert before.final_accuracy < 65
    assert before.matrix[-1][0] > 80 > 40 > before.matrix[-1][-1]  # it keeps task 1, and hardly learns task 5
    assert [trial.state for trial in study.trials] == ["complete"] * 6
    assert study.tasks_trained == 27
    assert study.reference.params == {"train.lr": 0.001, "method.replay_ratio": 1}
    assert study.verdict.shown and 25 < study.verdict.gain < 55
    assert after.final_accuracy > 85

    exported = yaml.safe_load(Path("best.yaml").read_text())
    assert exported["train"]["lr"] == study.best.params["train.lr"] > 0.001
    assert exported["origin"]["verdict"]["gain"] == study.verdict.gain
    assert f"{before.final_accuracy:.2f}" in Path("before/report.html").read_text()
    assert f"gains {study.verdict.gain:.2f} points" in Path("study/report.html").read_text()
