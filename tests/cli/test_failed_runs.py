"""A run that does not end well says so: in its exit status, and later in `status`."""

from pathlib import Path

import pytest

import distcl
from distcl.scheduling.executor import InProcessExecutor
from distcl.store.state import State
from distcl.workflows.session import Session
from helpers import SMOKE, cli, write_method


def nan_at(task, step):
    count = "self.steps = getattr(self, 'steps', 0) + 1"
    return f"{count}\n        if (task.number, self.steps) == ({task}, {step}): return super().loss(task, batch) * 1e99"


def test_status_names_a_divergence_with_its_task_and_step_and_the_last_good_state_is_kept():
    arguments = ["train", *SMOKE, "--method", write_method(loss=nan_at(2, 2)), "--out", "run"]
    for _ in range(2):
        assert cli(*arguments).status == 1
        text, failure = cli("status", "run").out, cli("status", "run", "--json").json["failure"]
        assert "diverged in task 2" in text and "by step 2 of task 2" in text and "resumes" not in text
        assert (failure["kind"], failure["task"], failure["last_state"] in text) == ("diverged", 2, True)
    state = State.from_bytes(Path("run", failure["last_state"]).read_bytes())
    assert state.scores.tasks == 1 and all(weight.isfinite().all() for weight in state.weights.values())
    assert "Training diverged" in cli("predict", "run", "mine.py").err


def test_a_first_task_that_diverged_keeps_its_progress_and_still_gives_way_to_other_settings():
    options = [*SMOKE, "--method", write_method(loss=nan_at(1, 30)), "--set", "train.save_seconds=0", "--out", "run"]
    assert "by step 30 of task 1" in cli("train", *options, "--set", "train.min_steps=40").err
    state = Path("run", cli("status", "run", "--json").json["failure"]["last_state"])
    assert State.from_bytes(state.read_bytes()).step == 25
    assert cli("train", *options).status == 0
    assert not Path("run/failure.json").exists()


def test_a_comparisons_status_says_why_a_run_failed_and_so_does_the_runs(monkeypatch):
    monkeypatch.setattr(Session, "_choose_executor", lambda *arguments: InProcessExecutor(use_gpu=False))
    methods = f"finetune,{write_method(loss=nan_at(2, 2))}"
    assert cli("compare", *SMOKE, "--methods", methods, "--seeds", 1, "--out", "table").status == 1
    (run,) = (path.parent for path in Path("table").rglob("failure.json"))
    assert all("by step 2 of task 2" in cli("status", folder).out for folder in ("table", run))


@pytest.mark.parametrize("call", ["sys.exit(0)", "exit()", "raise SystemExit"])
def test_a_method_that_exits_in_task_2_fails_the_command_with_the_place(call):
    method = write_method(loss=f"if task.number == 2: {call}")
    outcome = cli("train", *SMOKE, "--method", method, "--out", "run")
    assert (outcome.status, outcome.err.splitlines()[-1].endswith("mine.py, line 7).")) == (1, True)
    assert "failed in task 2. The method's code called sys.exit(" in cli("status", "run").out
    with pytest.raises(distcl.DistclError, match="line 7"):
        distcl.train("digits", method=method, out="run", gpus_per_worker=0)


@pytest.mark.parametrize(
    "code, status", [("sys.exit(0)", 2), ("class Mine(distcl.Method):\n  def grow(self, classes): sys.exit(0)", 1)]
)
def test_nor_can_it_exit_with_0_while_the_plan_is_made(code, status):
    Path("mine.py").write_text(f"import distcl, sys\n{code}")
    outcome = cli("train", *SMOKE, "--method", "mine.py")
    assert (outcome.status, f"mine.py, line {2 + code.count(chr(10))}" in outcome.err) == (status, True)
