import itertools
import sys

from distcl.cli.views.live import LiveView
from distcl.metrics import Progress, Scores
from distcl.scheduling.dispatcher import Dispatcher
from distcl.scheduling.events import Failure
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.store.folder import Folder
from helpers import experiment
from simulation import SimulatedWorkers, simulate


def test_concurrent_trials_wait_for_the_task_that_they_share():
    runs = [ScheduledRun(str(alpha), experiment(method__alpha=alpha), Folder("out"), 3, 3) for alpha in (1, 2)]
    dispatcher = Dispatcher(Planner(runs))
    dispatcher.start(dispatcher.next_run())
    assert dispatcher.next_run() is None
    dispatcher.notify("1", Scores([[50]]))
    assert dispatcher.next_run() is runs[1]


def test_a_lost_worker_is_retried_for_as_long_as_the_job_gets_further():
    run = ScheduledRun("run", experiment(), Folder("out"), 3, 3)
    dispatcher = Dispatcher(Planner([run]))
    for step in (25, 50, 75, 100, 100, 100):
        dispatcher.start(dispatcher.next_run())
        dispatcher.notify("run", Progress(1, step, 200, 0.5))
        dispatcher.notify("run", Failure("lost", "gone"))
        dispatcher.end("run")
    assert dispatcher.next_run() is None
    assert "lost its worker 3 times" in run.failure.reason


def test_the_drivers_work_for_each_task_does_not_grow_with_the_search():
    """Counted in calls of Python functions, which a busy machine does not change."""

    def calls_per_task(trials):
        # Tasks so long that the driver's real time cannot hold a worker up.
        workers = SimulatedWorkers(lambda experiment, task: [50.0] * task, 16, task_seconds=1e6, stores=False)
        execute, calls = workers.execute, itertools.count()

        def counted(dispatcher):
            sys.setprofile(lambda frame, event, argument: event == "call" and next(calls))
            try:
                execute(dispatcher)
            finally:
                sys.setprofile(None)

        workers.execute = counted
        space = {"method.alpha": [1 + index / 1000 for index in range(trials)]}
        with LiveView(False) as view:
            simulate(workers, space, f"{trials}", watch=view, verdict=False, first_tasks=3)
        assert workers.busy_share() > 0.8 or trials < 100
        return next(calls) / workers.trained

    assert calls_per_task(400) < 1.5 * calls_per_task(80)
