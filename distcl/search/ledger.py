"""Reads trials from a journal without Optuna, whose import and replay would more than double the time of `status`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from distcl.errors import InputError
from distcl.store.file_names import JOURNAL
from distcl.store.folder import Folder
from distcl.store.formats import Document

State = Literal["complete", "pruned", "failed", "running"]
_STATES: list[State | None] = ["running", "complete", "pruned", "failed", None]  # by the numbers of Optuna's TrialState


class _Operation(IntEnum):
    """Those of Optuna's journal that a result depends on."""

    STUDY_NOTE = 2
    NEW_TRIAL = 4
    STATE = 6
    INTERMEDIATE_VALUE = 7
    TRIAL_NOTE = 8


@dataclass
class Entry:
    number: int
    notes: Document
    state: State | None = None
    """None while it waits."""
    score: float | None = None
    curve: list[float] = field(default_factory=list)


def journal_lines(folder: Folder) -> list[bytes]:
    return (folder.read(JOURNAL) or b"").splitlines()


def parse_lines(lines: list[bytes]) -> list[Document]:
    return json.loads(b"[" + b",".join(lines) + b"]")


@contextmanager
def explaining_damage(folder: Folder) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{JOURNAL} in {folder} is damaged. Delete it and rerun the search to rebuild it.") from error


class Ledger:
    """The journal's first study, which is distcl's. optuna-dashboard can add others."""

    def __init__(self) -> None:
        self.notes: Document = {}
        self._entries: dict[int, Entry] = {}
        self._lines_read = self._next_trial_id = 0

    def catch_up(self, lines: list[bytes]) -> None:
        for log in parse_lines(lines[self._lines_read :]):
            self._apply(log)
        self._lines_read = len(lines)

    def entries(self) -> list[Entry]:
        """One for each point: a trial that was replaced by a reopened one is left out."""
        replaced = {entry.notes.get("replaces") for entry in self._entries.values()}
        return [entry for entry in self._entries.values() if entry.number not in replaced]

    def _apply(self, log: Document) -> None:
        operation, ours = log["op_code"], log.get("study_id") == 0
        if operation == _Operation.STUDY_NOTE and ours:
            self.notes |= log["user_attr"]
        elif operation == _Operation.NEW_TRIAL:
            if ours:
                self._entries[self._next_trial_id] = Entry(len(self._entries), log["user_attrs"])
            self._next_trial_id += 1
        elif (entry := self._entries.get(log.get("trial_id", -1))) and entry.state in (None, "running"):
            # As in Optuna, a line about a trial that has already ended is ignored.
            if operation == _Operation.STATE:
                entry.state = _STATES[log["state"]]
                entry.score = log["values"][0] if entry.state == "complete" else None
            elif operation == _Operation.INTERMEDIATE_VALUE:
                entry.curve.append(log["intermediate_value"])
            elif operation == _Operation.TRIAL_NOTE:
                entry.notes |= log["user_attr"]
