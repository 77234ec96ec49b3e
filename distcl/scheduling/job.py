"""A job trains an experiment from its latest stored state up to a given task."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from distcl.distributed.collectives import Group
from distcl.experiment.experiment import Experiment
from distcl.metrics import Progress
from distcl.scheduling.events import Event, Heartbeat, Note, Started
from distcl.store.folder import Folder
from distcl.store.state import State
from distcl.store.state_store import StateStore
from distcl.store.tensorboard_log import log_task
from distcl.training.heartbeat import listening
from distcl.training.learn import Hooks, learn

HEARTBEATS_PER_LIMIT = 20


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    experiment: Experiment
    folder: Folder
    until: int
    logs: bool = False
    """Whether to write a TensorBoard log."""

    @property
    def keys(self) -> list[str]:
        return self.experiment.keys[: self.until]


def run_job(job: Job, group: Group, emit: Callable[[Event], None]) -> None:
    """Only rank 0 reads and writes states, and emits events."""
    if group.device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # every step of a task has the same shapes
    store, keys = StateStore(job.folder), job.keys
    if group.rank:
        emit = _ignore
    emit(Started(group.device.type, group.collect(socket.gethostname())))
    key, content = group.from_rank_zero(lambda: _latest(store, keys))
    state = State.from_bytes(content) if content else State()
    if content:
        # A kill may have come between writing the state and writing its scores.
        group.from_rank_zero(lambda: store.write_scores(key, state.scores))
        emit(state.scores)
    with listening(_Heartbeats(emit, job.experiment.config.settings.train.stall_minutes)):
        for _ in range(state.scores.tasks, job.until):
            state = _learn_and_store(job, state, store, group, emit)
            emit(state.scores)


class _Heartbeats:
    """Passes on a change between steps and other work at once, and of the other beats only a few."""

    def __init__(self, emit: Callable[[Event], None], stall_minutes: float) -> None:
        self.emit, self.seconds = emit, 60 * stall_minutes / HEARTBEATS_PER_LIMIT
        self.stepping, self.sent = False, time.monotonic()

    def __call__(self, stepping: bool | None) -> None:
        stepping = self.stepping if stepping is None else stepping
        if self.seconds and (stepping != self.stepping or time.monotonic() - self.sent > self.seconds):
            self.stepping, self.sent = stepping, time.monotonic()
            self.emit(Heartbeat(stepping))


def _learn_and_store(
    job: Job, previous: State, store: StateStore, group: Group, emit: Callable[[Event], None]
) -> State:
    key = job.keys[previous.scores.tasks]
    content = group.from_rank_zero(lambda: store.read(key, progress=True))
    unfinished = State.from_bytes(content) if content else None
    losses: list[Progress] = []

    def report(progress: Progress) -> None:
        losses.append(progress)
        emit(progress)

    save = _ignore if group.rank else lambda state: store.write_progress(key, state.to_bytes())
    hooks = Hooks(report, save, lambda text: emit(Note(text)))
    state = learn(previous, job.experiment.config, job.experiment.stream, group, hooks, unfinished)
    if job.logs:
        group.from_rank_zero(lambda: log_task(job.folder, state.scores, losses))
    group.from_rank_zero(lambda: store.write(key, state.to_bytes(), state.scores))
    return state


def _latest(store: StateStore, keys: list[str]) -> tuple[str, bytes | None]:
    for key in reversed(keys):
        if content := store.read(key):
            return key, content
    return "", None


def _ignore(anything: object) -> None:
    pass
