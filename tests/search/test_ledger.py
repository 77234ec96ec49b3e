"""The quick reader of journals, against Optuna's own."""

import subprocess
import sys
import tempfile
from pathlib import Path

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from distcl.search.ledger import Ledger, journal_lines
from distcl.search.study import Study
from distcl.store.folder import Folder
from helpers import cli, search

NAMES = {"RUNNING": "running", "COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed", "WAITING": None}
ACTIONS = st.sampled_from(["add", "advance", "COMPLETE", "PRUNED", "FAIL", "reopen", "note", "another study"])


def act(study, action, choice, value):
    trials = study.trials()
    trial = trials[choice % len(trials)]
    curve = [*trial.intermediate_values.values(), value]
    if action == "add":
        study.add({}, {}, {"point": {"alpha": value}})
    elif action == "note":
        study.set_note(f"note {choice}", value)
    elif action == "another study":
        other = optuna.create_study(storage=study.storage)
        other.set_user_attr(f"note {choice}", "not ours")
        other.optimize(lambda each: each.suggest_float("x", 0, 1), n_trials=1)
    elif trial.state.is_finished():
        if action == "reopen":
            study.reopen(trial.number)
        else:  # refused, but only after its line is in the journal
            with pytest.raises(RuntimeError):
                study.storage.set_trial_state_values(trial._trial_id, TrialState.COMPLETE, [value])
    elif action in NAMES:
        study.finish(trial.number, TrialState[action], curve, {"matrix": [curve]})
    else:
        study.advance(trial.number, curve)


@given(st.lists(st.tuples(ACTIONS, st.integers(0, 3), st.floats(0, 100)), min_size=10, max_size=40))
def test_it_reads_what_optuna_reads_whole_or_bit_by_bit(steps):
    with tempfile.TemporaryDirectory() as name:
        study, stepwise, whole = Study(Folder(name)), Ledger(), Ledger()
        study.add({}, {}, {"point": {}})
        for step in steps:
            act(study, *step)
            stepwise.catch_up(study.journal.lines)
        study.journal.commit()
        whole.catch_up(journal_lines(Folder(name)))
        stored = optuna.load_study(
            study_name="distcl", storage=JournalStorage(JournalFileBackend(f"{name}/journal.log"))
        )
        replaced = {trial.user_attrs.get("replaces") for trial in stored.trials}
        expected = [
            (
                trial.number,
                trial.user_attrs,
                NAMES[trial.state.name],
                trial.value,
                [*trial.intermediate_values.values()],
            )
            for trial in stored.trials
            if trial.number not in replaced
        ]
        for ledger in (stepwise, whole):
            assert [tuple(vars(entry).values()) for entry in ledger.entries()] == expected
            assert ledger.notes == stored.user_attrs


@pytest.mark.parametrize("line", [b'{"op_code":4,"stu', b"{}", b"7", b'{"op_code":4,"study_id":0}'])
def test_a_damaged_journal_is_named_and_deleting_it_loses_nothing(line):
    first = search({"method.alpha": [1]})
    journal = Path("study/journal.log")
    journal.write_bytes(journal.read_bytes() + line)
    outcome = cli("status", "study")
    assert (outcome.status, "journal.log in study is damaged" in outcome.err) == (2, True)
    journal.unlink()
    assert search({"method.alpha": [1]}) == first


def test_status_imports_no_heavy_package():
    search({"method.alpha": [1]})
    command = [sys.executable, "-X", "importtime", "-m", "distcl", "status", "study"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in log.splitlines()}
    assert "distcl.search.ledger" in imported
    assert not imported & {"numpy", "optuna", "ray", "torch"}
