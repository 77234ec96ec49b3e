"""Trains one of a study's states again, and leaves its other states as they are."""

from distcl.experiment.experiment import Experiment
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore
from distcl.store.usage import Usage


class Retraining(Planner):
    def __init__(self, name: str, experiment: Experiment, folder: Folder, tasks: int, usage: Usage) -> None:
        super().__init__([ScheduledRun(name, experiment, folder, tasks, until=tasks, logs=False)])
        self.usage, self._stored = usage, StateStore(folder).stored_keys()

    def pinned_states(self, run: ScheduledRun) -> set[str]:
        return set(self._stored)
