from distcl.cli import options as shared
from distcl.cli.output import busy, show_json
from distcl.cli.result_view import show_run


def train(
    dataset: shared.Dataset = None,
    method: shared.Method = None,
    preset: shared.Preset = None,
    config: shared.Config = None,
    assignments: shared.Assignments = None,
    data: shared.Data = None,
    seed: shared.Seed = None,
    out: shared.Out = None,
    workers: shared.Workers = 1,
    address: shared.Address = None,
    cpus_per_worker: shared.Cpus = None,
    gpus_per_worker: shared.Gpus = None,
    dry_run: shared.DryRun = False,
    as_json: shared.Json = False,
) -> None:
    """Train one model on all training images, and report on the test set."""
    request = shared.request_from(locals())

    from distcl.api.session import Session
    from distcl.api.training import Run
    from distcl.cli.live_view import LiveView
    from distcl.cli.plan_view import describe_plan, resolved, show_dry_run

    with busy("Checking the settings and the data"):
        run = Run.plan(request)
    plan = describe_plan(request, [run.course], run.folder, jobs=1, single_job=True)
    if dry_run:
        return show_dry_run(request, plan, run.loads(), resolved(run.course), as_json)
    with LiveView(bool(address)) as view, Session(request.compute, view) as session:
        result = run.carry_out(session)
    (show_json if as_json else show_run)(result)
