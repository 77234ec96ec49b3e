"""The study's journal: what Optuna reads of it, how it grows, and its summary."""

import subprocess
import sys
import tempfile
from pathlib import Path

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import made_up_search
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from pyarrow.fs import LocalFileSystem

from distcl.search.results import read_study
from distcl.store.folder import Folder
from distcl.store.journal import JournalFile
from helpers import cli
from simulation import NoisyScores, SimulatedWorkers, simulate

FLAT = {"method.alpha": [0.5, 1, 2, 4], "method.r0": [0.1, 1, 3]}


def optunas(name="distcl"):
    return optuna.load_study(study_name=name, storage=JournalStorage(JournalFileBackend("study/journal.log")))


def test_optunas_best_trial_is_the_winner_however_later_launches_change_it():
    winners, luckiest = [], None
    for seeds, options in ((None, {}), ([0, 1, 2, 3], {}), (None, {"budget": 90})):
        workers = SimulatedWorkers(NoisyScores(lambda values: 40, of_run=5))
        result = simulate(workers, FLAT | ({"seed": seeds} if seeds else {}), verdict=False, first_tasks=3, **options)
        study = optunas()
        assert (study.best_trial.number, study.best_value) == (result.best.number, result.best.score)
        assert [trial.value for trial in study.trials] == [trial.score for trial in result.trials]
        if luckiest is None:
            luckiest = result.best.number
            study.set_user_attr("remark", "from the dashboard")
            storage = JournalStorage(JournalFileBackend("study/journal.log"))
            optuna.create_study(storage=storage, study_name="mine").optimize(lambda trial: 7, n_trials=1)
        winners.append(result.best.number)
    assert winners[1] != luckiest
    assert (optunas().user_attrs["remark"], optunas("mine").best_value) == ("from the dashboard", 7)


def test_the_journal_grows_in_step_with_the_values_of_one_key():
    sizes = []
    for count in (50, 200):
        workers = SimulatedWorkers(lambda experiment, task: [50.0] * task, stores=False)
        space = {"method.alpha": [1 + index / 1000 for index in range(count)]}
        simulate(workers, space, f"study-{count}", verdict=False, first_tasks=2)
        sizes.append(Path(f"study-{count}/journal.log").stat().st_size)
    assert sizes[1] < 4.1 * sizes[0]


class Bucket(Folder):
    """Takes a bucket's code path on a local disk, and counts what is written. test_bucket.py has a real server."""

    def __init__(self, location):
        super().__init__(location)
        Path(location, "journal-parts").mkdir(exist_ok=True)
        self.remote, self._bucket, self.written = True, (LocalFileSystem(), self.location), 0

    def __truediv__(self, name):
        return Folder(self.location) / name

    def put(self, name, content, tag=""):
        Path(self.location, name).parent.mkdir(exist_ok=True)
        self.written += len(content)
        super().put(name, content)


@given(st.lists(st.tuples(st.integers(1, 200), st.booleans()), min_size=1, max_size=30), st.booleans())
def test_a_reader_always_gets_all_that_was_appended(steps, remote):
    with tempfile.TemporaryDirectory() as name:
        folder = Bucket(name) if remote else Folder(name)
        file, expected = JournalFile(folder), b""
        for index, (size, relaunch) in enumerate(steps):
            file = JournalFile(folder) if relaunch else file
            file.append(line := b"%d%s\n" % (index, b"x" * size))
            expected += line
            assert JournalFile(folder).content == expected
        file.merge()
        assert (Path(name, "journal.log").read_bytes(), folder.names("journal-parts")) == (expected, [])


def test_in_a_bucket_a_line_is_rewritten_only_a_few_times(tmp_path):
    folder = Bucket(tmp_path)
    file = JournalFile(folder)
    for _ in range(1000):
        file.append(b"x" * 99 + b"\n")
    assert folder.written < 7 * len(file.content)
    assert len(folder.names("journal-parts")) < 10


def test_half_a_line_from_a_kill_is_ignored_and_then_written_over():
    first = made_up_search({"method.alpha": [1]})
    journal = Path("study/journal.log")
    journal.write_bytes(journal.read_bytes() + b'{"op_code":4,"stu')
    assert read_study(Folder("study")) == first
    assert len(made_up_search({"method.alpha": [1, 2]}).trials) == len(optunas().trials) == 2


@pytest.mark.parametrize("line", [b'{"op_code":4,"stu', b"{}", b"7", b'{"op_code":4,"study_id":0}'])
def test_a_damaged_journal_is_named_and_deleting_it_loses_nothing(line):
    first = made_up_search({"method.alpha": [1]})
    journal = Path("study/journal.log")
    journal.write_bytes(journal.read_bytes() + line + b"\n")
    outcome = cli("status", "study")
    assert (outcome.status, "journal.log in study is damaged" in outcome.err) == (2, True)
    journal.unlink()
    assert made_up_search({"method.alpha": [1]}) == first


def test_the_summary_is_only_a_copy():
    made_up_search({"method.alpha": [1]})
    stale = Path("study/summary.json").read_bytes()
    made_up_search({"method.alpha": [1, 2]}, budget=20)
    expected = cli("status", "study", "--json").json
    for content in (stale, b"{", b'{"format": 2}'):
        Path("study/summary.json").write_bytes(content)
        assert cli("status", "study", "--json").json == expected


def test_status_imports_no_heavy_package():
    made_up_search({"method.alpha": [1]})
    command = [sys.executable, "-X", "importtime", "-m", "distcl", "status", "study"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in log.splitlines()}
    assert "distcl.search.results" in imported
    assert not imported & {"numpy", "optuna", "ray", "torch"}
