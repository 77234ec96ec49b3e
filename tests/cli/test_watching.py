"""`distcl status --watch`, in a process of its own beside a running search."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

import distcl
from distcl.search.verdict import VerdictPlanner
from helpers import DISTCL, cli, search, wait_until, write_method

SPACE = {"train.lr": [0.01, 0.02]}


def test_the_time_left_counts_the_verdicts_runs_and_ends_with_the_search(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0.0)

    def first_estimate(out, verdict, **options):
        found = []

        def note(planner):
            if not found and (seconds := planner.usage.seconds_left()):
                found.append(seconds / planner.runs[0].scores.history[0]["seconds"])

        study = search(SPACE, out, "finetune", watch=note, verdict=verdict, **options)
        assert (study.seconds_left, "ends" in json.loads(Path(out, "usage.json").read_text())) == (None, False)
        return found[0]

    # Five of six tasks are left. The verdict may add two runs for each seed, and the starting settings.
    assert [first_estimate("without", False), first_estimate("with", True, verdict_seeds=2)] == pytest.approx(
        [5, 5 + 15]
    )


@pytest.mark.slow
def test_it_follows_the_trials_and_the_verdict_and_ends_with_the_result():
    watcher, log = [], Path("log")

    def wait_for_the_watcher(planner):
        in_verdict = isinstance(planner, VerdictPlanner) and planner.runs[0].scores.tasks
        if not watcher and distcl.read("study").seconds_left:
            command = [*DISTCL, "status", "study", "--watch", "--json"]
            with log.open("w") as stream:
                watcher.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stream, text=True))
            wait_until(lambda: "Trials:" in log.read_text(), "its first line", 60)
        elif in_verdict:
            wait_until(lambda: "The verdict has trained" in log.read_text(), "its line on the verdict", 60)
        time.sleep(0.02)

    method = write_method(consolidate="time.sleep(0.6)")
    study = search(SPACE, method=method, watch=wait_for_the_watcher, verdict=True, verdict_seeds=2)
    result = json.loads(watcher[0].communicate(timeout=60)[0])
    assert (result["live"], result["verdict"]["statement"]) == (False, study.verdict.statement)
    assert re.search(r"About \d+ s left", log.read_text()) and "Best so far" in log.read_text()


def test_on_finished_work_it_is_plain_status():
    search(SPACE)
    assert cli("status", "study", "--watch") == cli("status", "study")
