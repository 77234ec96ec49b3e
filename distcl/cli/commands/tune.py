from typing import Annotated

from typer import Option

from distcl.cli import options as shared
from distcl.cli.views.output import busy, say, show_json
from distcl.cli.views.result import show_study


def tune(
    dataset: shared.Dataset = None,
    space: Annotated[
        str | None,
        Option(metavar="FILE", help="A search space, or a shipped one's name. Default: the method's."),
    ] = None,
    sampler: Annotated[str, Option(metavar="NAME", help="grid, tpe or random.")] = "grid",
    trials: Annotated[
        int | None,
        Option(metavar="N", help="The most trials, over all launches. Default: the whole grid, or 20."),
    ] = None,
    budget: Annotated[
        str | None,
        Option(metavar="N|Nh", help="Race the points for the best that N task trainings, or N GPU-hours, can find."),
    ] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Start no new trial after this long.")] = None,
    gpu_hours: Annotated[
        float | None, Option(metavar="N", help="Spend at most this, over all launches. Without a GPU, core-hours.")
    ] = None,
    prune: shared.Prune = False,
    prune_budget: Annotated[
        float | None, Option(metavar="SHARE", help="What --prune may spend of trials × tasks. Default: 0.25.")
    ] = None,
    objective: Annotated[str, Option(metavar="NAME", help="final or average accuracy.")] = "final",
    first_tasks: Annotated[int | None, Option(metavar="K", help="Tune on the first K tasks only.")] = None,
    confirm: Annotated[
        int | None, Option(metavar="K", help="Rerun the top K on more seeds, and rank them by the mean.")
    ] = None,
    confirm_seeds: Annotated[int | None, Option(metavar="N", help="Seeds in all for --confirm. Default: 3.")] = None,
    verdict: Annotated[
        bool | None,
        Option(
            "--verdict/--no-verdict",
            show_default=False,
            help="End by measuring the winner against the starting settings, on fresh seeds. Default: yes.",
        ),
    ] = None,
    verdict_seeds: Annotated[int | None, Option(metavar="N", help="Fresh seeds for the verdict. Default: 5.")] = None,
    log: Annotated[
        list[str] | None, Option(metavar="NAME", help="Log each trial to wandb, mlflow or tensorboard.")
    ] = None,
    test_winner: Annotated[
        bool,
        Option("--test-winner", help="End by training the recommended settings on all data, and testing them once."),
    ] = False,
    method: shared.Method = None,
    preset: shared.Preset = None,
    config: shared.Config = None,
    assignments: shared.Assignments = None,
    data: shared.Data = None,
    layout: shared.Layout = None,
    seed: shared.Seed = None,
    out: shared.Out = None,
    overwrite: shared.Overwrite = False,
    workers: shared.Workers = 1,
    address: shared.Address = None,
    cpus_per_worker: shared.Cpus = None,
    gpus_per_worker: shared.Gpus = None,
    concurrency: shared.Concurrency = None,
    dry_run: shared.DryRun = False,
    estimate: shared.Estimate = True,
    price: shared.Price = None,
    as_json: shared.Json = False,
) -> None:
    """Search for a method's best settings, on held-out training images."""
    from distcl.cli.views.live import LiveView
    from distcl.cli.views.plan import describe_disk, describe_plan, describe_search, resolved, show_dry_run
    from distcl.cluster.compute import make_compute
    from distcl.config.validation import options_from
    from distcl.config.yaml_file import parse_assignments
    from distcl.report.trackers import check_tracker
    from distcl.search.options import SearchOptions
    from distcl.workflows.request import Request
    from distcl.workflows.session import Session
    from distcl.workflows.tuning import Search, SearchFailedError

    shared.check_dry_run(dry_run, estimate, price)
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker, concurrency)
    given = parse_assignments(assignments or [])
    request = Request(dataset, method, preset, config, given, data, seed, out, compute, overwrite, layout=layout)
    options = options_from(
        SearchOptions,
        sampler=sampler,
        trials=trials,
        minutes=minutes,
        gpu_hours=gpu_hours,
        prune=prune,
        prune_budget=prune_budget,
        objective=objective,
        first_tasks=first_tasks,
        confirm=confirm,
        confirm_seeds=confirm_seeds,
        budget=budget,
        verdict=verdict,
        verdict_seeds=verdict_seeds,
    )
    for name in log or []:
        check_tracker(name)
    with busy("Checking the settings and the data"):
        search = Search.plan(request, space, options)
    experiment = search.experiments.for_search(search.base)
    plan = describe_plan(request, [experiment], search.folder, jobs=search.preview.trial_count)
    plan |= describe_search(search)
    plan |= describe_disk(plan, search.storage(), search.folder)
    if dry_run:
        loads = search.loads() if estimate else None
        return show_dry_run(request, plan, loads, resolved(experiment, as_json), as_json, price)
    try:
        with LiveView(bool(address)) as view, Session(request.compute, view) as session:
            result = search.run(session, test_winner, log or [])
    except SearchFailedError as error:
        if as_json:
            show_json(error.study)
        raise
    if as_json and result.verdict:
        say(result.verdict.statement, style="bold")
    show_json(result) if as_json else show_study(result)
