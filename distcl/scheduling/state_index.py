"""The driver's list of the states in a folder. It is read once and then kept up to date, since listing is slow."""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress

from distcl.errors import DamagedFileError
from distcl.metrics import Scores
from distcl.store.folder import Folder
from distcl.store.state_store import StateStore


class StateIndex:
    """Knows which states and scores are stored, and deletes each state once no run needs it."""

    def __init__(self, folder: Folder, read_only: bool = False) -> None:
        self.store, self.read_only = StateStore(folder), read_only
        if not read_only:
            self.store.drop_stale_progress()
        self.stored, self.scored = self.store.stored_keys(), self.store.scored_keys()
        self.scored_before = frozenset(self.scored)
        """The keys that earlier launches have trained."""
        self._needs: dict[Hashable, set[str]] = {}
        self._needed: Counter[str] = Counter()
        self._to_check = set(self.stored)
        self._latest: tuple[str, Scores | None] = ("", None)

    def depth(self, keys: list[str]) -> int:
        """The last task whose state is stored, given the key of each task. A job resumes after it."""
        return next((task for task in range(len(keys), 0, -1) if keys[task - 1] in self.stored), 0)

    def add(self, key: str, scores: Scores) -> bool:
        """Adds a state that a job has stored or loaded. Returns False if it was in the list already."""
        if key in self.stored and key in self.scored:
            return False
        for keys in (self.stored, self.scored, self._to_check):
            keys.add(key)
        self._latest = key, scores
        return True

    def scores(self, key: str) -> Scores | None:
        if self._latest[0] != key:  # thousands of runs may ask in turn for the task that they share
            self._latest = key, None
            with suppress(DamagedFileError):  # a plan may meet one, before the launch has repaired the folder
                self._latest = key, self.store.scores(key)
        return self._latest[1]

    def set_needs(self, run: Hashable, keys: set[str]) -> None:
        """Replaces the set of states that are kept for this run's sake."""
        before, self._needs[run] = self._needs.get(run, set()), keys
        self._needed.update(keys - before)
        self._needed.subtract(before - keys)
        self._to_check |= before - keys

    def drop_unneeded(self) -> None:
        for key in () if self.read_only else self._to_check:
            if key in self.stored and not self._needed[key]:
                self.store.drop(key)
                self.stored.remove(key)
        self._to_check = set()
