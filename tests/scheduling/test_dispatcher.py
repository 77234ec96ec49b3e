from distcl.metrics import Progress, Scores
from distcl.scheduling.dispatcher import Dispatcher
from distcl.scheduling.events import Failure
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.store.folder import Folder
from helpers import experiment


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
