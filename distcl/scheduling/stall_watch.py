"""Times how long each running job has been silent. It is in the driver, since a frozen worker can report nothing."""

import time
from dataclasses import dataclass

from distcl.errors import NOTES
from distcl.scheduling.events import Failure
from distcl.scheduling.planner import ScheduledRun

SLOW_WORK_FACTOR = 5
"""How many times `train.stall_minutes` a job may be silent outside its ordinary steps."""
LONGEST_LOOK_SECONDS = 2
"""A longer gap between two looks means that the driver itself was busy or suspended, which is no fault of a job."""


@dataclass
class _Silence:
    stepping: bool
    seconds: float = 0
    warned: bool = False


class StallWatch:
    def __init__(self) -> None:
        self._silences: dict[ScheduledRun, _Silence] = {}
        self._looked = time.monotonic()

    def heard(self, run: ScheduledRun, stepping: bool | None = None) -> None:
        """The first call starts the run's clock, so a job is not timed while it waits for a worker."""
        before = self._silences.get(run, _Silence(False))
        if before.warned:
            NOTES.warning(f"{run.name} is going on again.")
        self._silences[run] = _Silence(before.stepping if stepping is None else stepping)

    def forget(self, run: ScheduledRun) -> None:
        self._silences.pop(run, None)

    def look(self) -> dict[ScheduledRun, Failure]:
        """Call this often, from any thread. It warns at half the limit, and returns the runs that must be stopped."""
        before, self._looked = self._looked, time.monotonic()
        stalled = {}
        for run, silence in list(self._silences.items()):
            silence.seconds += min(self._looked - before, LONGEST_LOOK_SECONDS)
            minutes = run.experiment.config.settings.train.stall_minutes * (1 if silence.stepping else SLOW_WORK_FACTOR)
            if not minutes or silence.seconds < 30 * minutes:
                continue
            task = f"task {run.scores.tasks + 1}"
            where = f"in a step of {task}" if silence.stepping else f"at the start or end of {task}"
            if not silence.warned:
                silence.warned = True
                NOTES.warning(
                    f"{run.name} has made no progress for {minutes / 2:g} min, {where}. "
                    f"It will be stopped after {minutes:g} min."
                )
            elif silence.seconds >= 60 * minutes:
                stalled[run] = Failure("stalled", f"It made no progress for {minutes:g} min, {where}.")
                self.forget(run)
        return stalled
