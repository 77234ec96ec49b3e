"""Carries out a dispatcher's jobs as Ray Tune trials."""

import os
import pickle
import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distcl.cluster.capacity import autoscaler_nodes, live_nodes
from distcl.cluster.compute import Allocation, Compute, Node, allocate
from distcl.cluster.crew import Crew
from distcl.cluster.crew_pool import CrewPool
from distcl.cluster.parcel import Packer
from distcl.cluster.trials import train_here, train_on_crew
from distcl.errors import InputError
from distcl.storage import Folder
from distcl.training.dispatch import Dispatcher
from distcl.training.events import Failure
from distcl.training.output import check_shared

RECOUNT_SECONDS = 5
MOST_PENDING = 64


@dataclass
class _Running:
    name: str
    crew: Crew | None
    failure: Failure | None = None


class _JobSearcher(Searcher):
    """Tune asks it for trials, and it asks the dispatcher."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        allocation: Allocation,
        limit: int | None,
        possible: list[Node],
        pool: CrewPool | None,
    ) -> None:
        super().__init__()
        self.dispatcher, self.allocation, self.limit, self.pool = dispatcher, allocation, limit, pool
        self.possible = possible
        self.packer = Packer(allocation.threads)
        self.running: dict[str, _Running] = {}
        self.error: BaseException | None = None
        self._room, self._counted = 0, -float("inf")

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, but searches resume from the journal

    def room(self) -> int:
        """How many jobs the cluster could hold, were it to grow as far as it may."""
        if time.monotonic() - self._counted > RECOUNT_SECONDS:
            self._room = max(self.allocation.jobs_that_fit(nodes) for nodes in (self.possible, live_nodes()))
            self._counted = time.monotonic()
        return max(1, min(self._room, self.limit or self._room))

    def suggest(self, trial_id: str) -> Any:
        return self._guarded(lambda: self._suggest(trial_id))

    def _suggest(self, trial_id: str) -> Any:
        # Tune keeps a finished trial's actor only if another trial is already queued.
        queued = 0 if self.pool or self.room() == self.limit else 1
        work = self.dispatcher.next_work() if len(self.running) < self.room() + queued else None
        if self.pool:
            self.pool.tidy(work_waits=work is not None)
        if work is None:
            return None if self.running else Searcher.FINISHED
        crew = None
        if (
            self.pool
            and (crew := self.pool.acquire(min(self.room(), len(self.running) + self.dispatcher.startable()))) is None
        ):
            return None
        self.running[trial_id] = _Running(work.name, crew)
        return {
            "parcel": self.packer.pack(self.dispatcher.start(work)),
            "mailbox": _Opaque([crew and crew.mailbox]),
        }

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial, event = self.running[trial_id], pickle.loads(result["event"])
        if isinstance(event, Failure):
            trial.failure = event
        self._guarded(lambda: self.dispatcher.notify(trial.name, event))

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial = self.running.pop(trial_id, None)
        if trial is None or self.error:
            return
        if error and trial.failure is None:
            trial.failure = lost = Failure("lost", "Its process or machine went away.")
            self._guarded(lambda: self.dispatcher.notify(trial.name, lost))
        if self.pool and trial.crew:
            self.pool.release(trial.crew, healthy=trial.failure is None or trial.failure.kind == "diverged")
        self._guarded(lambda: self.dispatcher.end(trial.name))

    def _guarded(self, action: Callable[[], Any]) -> Any:
        """Tune wraps what a searcher raises, so the original is kept for the caller."""
        try:
            return action()
        except BaseException as error:
            self.error = self.error or error
            raise


class _Opaque(tuple[Any, ...]):
    """Keeps Tune from copying an actor's handle or printing it."""

    def __deepcopy__(self, memo: object) -> "_Opaque":
        return self

    def __repr__(self) -> str:
        return "crew"


def execute(dispatcher: Dispatcher, compute: Compute, scratch: Path, single_job: bool) -> None:
    possible = autoscaler_nodes() if compute.address else []
    allocation = allocate(compute, possible or live_nodes(), single_job)
    if compute.address:
        _check_nodes_share(dispatcher.planner.works[0].folder)
    pool = CrewPool(allocation, scratch, embedded=not compute.address) if allocation.workers > 1 else None
    searcher = _JobSearcher(dispatcher, allocation, compute.concurrency, possible, pool)
    if pool:
        trainable = tune.with_resources(
            lambda config: train_on_crew(config), {f"node:{ray.util.get_node_ip_address()}": 0.001}
        )
    else:
        trainable = tune.with_resources(lambda config: train_here(config), allocation.resources)
    # Pending trials are what makes an autoscaler add nodes.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(min(searcher.room(), MOST_PENDING))
    tuner = tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(name=uuid.uuid4().hex, storage_path=str(scratch), verbose=0),
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            tuner.fit()
        if pool and searcher.error is None:
            pool.dismiss_all()
    except Exception:
        if searcher.error is None:
            raise
    finally:
        if pool:
            pool.close()
    if searcher.error is not None:
        raise searcher.error


def _check_nodes_share(folder: Folder) -> None:
    """Each job checks again, for the nodes that join later."""
    probe = ray.remote(num_cpus=0, max_retries=0)(check_shared)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    for answer in [
        probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(folder) for node in nodes
    ]:
        try:
            ray.get(answer)
        except ray.exceptions.RayTaskError as error:
            raise InputError(str(error.cause)) from error
        except ray.exceptions.RayError:
            continue  # the node has just left
