"""Workers that make up scores instead of training, so that the real planners can run thousands of searches.

The benchmarks of searching use this too.
"""

import heapq
import itertools
import time
from dataclasses import dataclass, field, replace

from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.hashing import digest, generator
from distcl.metrics import LOG_LOSS, Scores
from distcl.scheduling.events import Started
from distcl.search.options import SearchOptions
from distcl.store.state import State
from distcl.store.state_store import StateStore
from distcl.workflows.request import Request
from distcl.workflows.session import Session
from distcl.workflows.tuning import Tune

CONDITIONS = {"device": "cpu", "precision": "fp32", "workers": 1, "revision": 1}
EMPTY_STATE = State().to_bytes()
TEN_TASKS = {"scenario.classes": 10, "scenario.tasks": 10, "scenario.images_per_class": 140}


@dataclass
class NoisyScores:
    """Accuracies around `truth(settings)`. The noises are standard deviations, in points."""

    truth: object
    salt: int = 0
    of_images: float = 1.3
    """Moves every run that is scored on the same images."""
    of_settings_on_images: float = 0.5
    """Some images suit some settings, on every seed. Choosing a winner on them is what makes it look too good."""
    of_seed: float = 0.9
    of_run: float = 1.0
    """These two are as measured on LVT's small preset, over 36 settings and three seeds."""
    known: dict = field(default_factory=dict)

    def __call__(self, experiment, task):
        values = experiment.config.values
        seed, images = values["seed"], experiment.stream.task_digests[0]
        if task == 1:  # which several settings may share
            return [80.0]
        settings = digest(experiment.acting_settings(task) | {"seed": None})
        noise = self.of_images * self.normal(images) + self.of_settings_on_images * self.normal(settings, images)
        noise += self.of_seed * self.normal(seed)
        noise += self.of_run * (0.6 * self.normal(settings, seed) + 0.8 * self.normal(settings, seed, task))
        return [float(self.truth(values) + noise + 30 * (1 - task / len(experiment.keys)))] * task

    def normal(self, *source):
        if source not in self.known:
            self.known[source] = generator(self.salt, *source).standard_normal()
        return self.known[source]


@dataclass
class SimulatedWorkers:
    """An Executor on a clock of its own, on which the driver's real time also passes and can hold workers up."""

    row: object
    """`row(experiment, task)` gives a row of the accuracy matrix."""
    workers: int = 1
    task_seconds: float = 1
    """On average. A task takes from half of this to one and a half times."""
    stores: bool = True
    """Whether to write files. Resuming and `tasks_trained` need them."""
    log_loss: object = None
    """`log_loss(experiment, task)`, if the runs are to have one."""
    trained: int = 0
    now: float = 0
    driver_seconds: float = 0
    """Real time inside the dispatcher, the planner and whatever watches them."""
    last_start: float = 0
    """Until then, there was work left to hand out."""
    tasks: list = field(default_factory=list)
    """When each began and ended."""

    def execute(self, dispatcher):
        running, order, rng = [], itertools.count(), generator("durations")

        def begin_task(job, scores, start):
            self.tasks.append((start, start + self.task_seconds * rng.uniform(0.5, 1.5)))
            heapq.heappush(running, (self.tasks[-1][1], next(order), job, scores))

        while True:
            while len(running) < self.workers and (run := self.timed(dispatcher.next_run)):
                job = self.timed(dispatcher.start, run)
                self.timed(dispatcher.notify, job.name, Started("cpu", ["simulated"]))
                scores = self.latest_stored(job) if self.stores else run.scores
                if scores.tasks:  # as a real job does, once it has loaded its state
                    self.timed(dispatcher.notify, job.name, scores)
                begin_task(job, scores, self.now)
                self.last_start = self.now
            if not running:
                return
            ended, _, job, scores = heapq.heappop(running)
            self.now, self.trained, task = max(self.now, ended), self.trained + 1, scores.tasks + 1
            losses = {LOG_LOSS: self.log_loss(job.experiment, task)} if self.log_loss else {}
            history = [*scores.history, {"seconds": self.task_seconds, **losses}]
            scores = Scores(
                [*scores.matrix, self.row(job.experiment, task)], history=history, trained_with=[CONDITIONS] * task
            )
            if self.stores:
                StateStore(job.folder).write(job.keys[task - 1], EMPTY_STATE, scores)
            self.timed(dispatcher.notify, job.name, scores)
            if task < job.until:
                begin_task(job, scores, ended)  # a worker goes on without waiting for the driver
            else:
                self.timed(dispatcher.end, job.name)

    def latest_stored(self, job):
        """If the driver has dropped a state too early, its tasks are trained again."""
        store = StateStore(job.folder)
        return next((store.scores(key) for key in reversed(job.keys) if store.read(key) is not None), Scores())

    def busy_share(self):
        busy = sum(min(end, self.last_start) - start for start, end in self.tasks if start < self.last_start)
        return busy / (self.workers * self.last_start)

    def timed(self, call, *arguments):
        started = time.perf_counter()
        result = call(*arguments)
        seconds = time.perf_counter() - started
        self.driver_seconds, self.now = self.driver_seconds + seconds, self.now + seconds
        return result


def simulate(workers, space, out="study", request=None, experiments=None, watch=None, **options):
    """A whole search, by the code that `distcl tune` runs. By default it has ten tasks of one class of digits."""
    request = request or Request("digits", preset="smoke", assignments=as_layer(TEN_TASKS, "simulation"))
    search = Tune(replace(request, out=out), space, SearchOptions(**options)).resolve(experiments or Experiments())
    return search.run(Session(request.compute, watch, workers))
