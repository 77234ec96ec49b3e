"""The journal's two copies. tests/search/test_journal.py has what Optuna reads of them."""

from pathlib import Path
from unittest import mock

import pytest

from distcl.store.folder import Folder
from distcl.store.journal import Journal

COPIES = Path("study/journal.log"), Path("study/distcl-backup/journal.log")


def commit(journal, line):
    journal.append(line)
    journal.commit()


def test_a_commit_that_is_interrupted_between_the_copies_writes_no_line_twice():
    commit(journal := Journal(Folder("study")), b"1\n")
    with mock.patch("os.fsync", side_effect=[None, KeyboardInterrupt]), pytest.raises(KeyboardInterrupt):
        commit(journal, b"2\n")
    journal.commit()
    assert [path.read_bytes() for path in COPIES] == [b"1\n2\n"] * 2


@pytest.mark.parametrize("damaged", COPIES, ids=["journal", "backup"])
@pytest.mark.parametrize("content", [b"", b"1\n", b"1\n3\n", b"1\n2"])
def test_either_copy_restores_the_other(damaged, content):
    commit(Journal(Folder("study")), b"1\n2\n")
    damaged.write_bytes(content)
    journal = Journal(Folder("study"))
    assert journal.content == b"1\n2\n"
    journal.merge()
    assert [path.read_bytes() for path in COPIES] == [b"1\n2\n"] * 2
