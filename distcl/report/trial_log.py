"""Passes a search's trials to trackers. Each has a thread, so that a slow or failing one holds up no training."""

import queue
import threading
import uuid
from collections.abc import Sequence
from typing import NamedTuple, Self

from distcl.config.keys import Values
from distcl.errors import NOTES, DamagedFileError
from distcl.report.trackers import TRACKERS, TrackedTrial, figures_after
from distcl.search.planner import SearchPlanner
from distcl.search.summary import TrialResult
from distcl.search.trial import Trial
from distcl.store.folder import Folder
from distcl.store.formats import LOGGED, Document
from distcl.store.state_store import StateStore

PATIENCE_SECONDS = 60
"""At the end of a search, a tracker is given up after this long without progress."""
ENDED = -1
"""Stored in place of a trial's count of logged tasks, once its end has been logged."""


class _Update(NamedTuple):
    id: str
    result: TrialResult
    settings: Values
    keys: list[str]


class _Sender(threading.Thread):
    def __init__(self, name: str, folder: Folder, logged: dict[str, int]) -> None:
        super().__init__(name=name, daemon=True)
        self.tracker, self.store, self.logged = TRACKERS[name](folder), StateStore(folder), logged
        self.updates: queue.SimpleQueue[_Update | None] = queue.SimpleQueue()
        self.sent = 0

    def run(self) -> None:
        try:
            while update := self.updates.get():
                self._send(update)
                self.sent += 1
            self.tracker.close()
        except Exception as error:
            self.give_up(str(error).strip().partition("\n")[0] or type(error).__name__)

    def give_up(self, reason: str) -> None:
        NOTES.warning(f"--log {self.name} has stopped: {reason}\nNo training is lost. A rerun logs what is missing.")

    def _send(self, update: _Update) -> None:
        result, done = update.result, self.logged.get(update.id, 0)
        if done == ENDED:
            return
        scores = self.store.scores(update.keys[result.tasks - 1]) if result.tasks > done else None
        figures = {task: figures_after(task, scores) for task in range(done + 1, result.tasks + 1)} if scores else {}
        name = f"trial-{result.number}"
        self.tracker.log(TrackedTrial(update.id, name, update.settings, result.state, result.score), figures)
        self.logged[update.id] = result.tasks if result.state == "running" else ENDED


class TrialLog:
    """The folder notes what each tracker has been given, so a rerun adds what is missing and no more."""

    def __init__(self, planner: SearchPlanner, names: Sequence[str]) -> None:
        self.planner, self.names = planner, list(dict.fromkeys(names))
        self._senders: list[_Sender] = []

    def __enter__(self) -> Self:
        if not self.names:
            return self
        folder, stored = self.planner.folder, None
        try:
            stored = folder.read_json(LOGGED)
        except DamagedFileError as error:
            NOTES.warning(f"{error.fault}, so every trial is logged again.")
        self._stored: Document = {"study": uuid.uuid4().hex[:12]} | (stored or {})
        folder.write_json(LOGGED, self._stored)
        self._senders = [_Sender(name, folder, dict(self._stored.get(name, {}))) for name in self.names]
        self.planner.on_record = self._pass_on
        for trial in self.planner.trial_of.values():
            if not trial.open:
                self._pass_on(trial)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        for sender in self._senders:
            sender.updates.put(None)
        self._start_sending()
        for sender in self._senders:
            while sender.is_alive():
                sent = sender.sent
                sender.join(PATIENCE_SECONDS if kind is None else 5)
                if sender.is_alive() and (kind is not None or sender.sent == sent):
                    sender.give_up("it does not answer." if kind is None else "the search was stopped.")
                    break
        if self._senders:
            logged = {sender.name: dict(sender.logged) for sender in self._senders}
            self.planner.folder.write_json(LOGGED, self._stored | logged)

    def _pass_on(self, trial: Trial) -> None:
        study, experiment = self.planner.study, trial.run.experiment
        result = study.result(study.trial(trial.number))
        update = _Update(f"{self._stored['study']}-{trial.number}", result, experiment.config.values, experiment.keys)
        for sender in self._senders:
            sender.updates.put(update)
        if trial.run.started:
            self._start_sending()

    def _start_sending(self) -> None:
        """Call it only once a job has started. While Ray starts, HOME is a private folder without the user's keys."""
        for sender in self._senders:
            if sender.ident is None:
                sender.start()
