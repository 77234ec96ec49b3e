"""What `train` and `extend` do with a run once it is planned."""

from distcl.cli.views.live import LiveView
from distcl.cli.views.output import show_json
from distcl.cli.views.plan import describe_disk, describe_plan, resolved, show_dry_run
from distcl.cli.views.result import show_run
from distcl.store.result import RunResult
from distcl.workflows.request import Request
from distcl.workflows.session import Session
from distcl.workflows.training import Training


def run_and_show(
    training: Training, request: Request, dry_run: bool, estimate: bool, as_json: bool, price: float | None = None
) -> RunResult | None:
    """A dry run has no result."""
    plan = describe_plan(
        request, [training.experiment], training.folder, 1, single_job=True, summary=training.data_summary()
    )
    plan |= describe_disk(plan, training.storage(), training.folder)
    if dry_run:
        loads = training.loads() if estimate else None
        show_dry_run(request, plan, loads, resolved(training.experiment, as_json), as_json, price)
        return None
    with LiveView(bool(request.compute.address)) as view, Session(request.compute, view) as session:
        result = training.run(session)
    (show_json if as_json else show_run)(result)
    return result
