from typing import Annotated

from typer import Option

from distcl.cli import options as shared
from distcl.cli.output import busy, say, show_json
from distcl.cli.result_view import show_study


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
    test_winner: Annotated[
        bool, Option("--test-winner", help="End by training the winner on all data and testing it once.")
    ] = False,
    method: shared.Method = None,
    preset: shared.Preset = None,
    config: shared.Config = None,
    assignments: shared.Assignments = None,
    data: shared.Data = None,
    seed: shared.Seed = None,
    out: shared.Out = None,
    overwrite: shared.Overwrite = False,
    workers: shared.Workers = 1,
    address: shared.Address = None,
    cpus_per_worker: shared.Cpus = None,
    gpus_per_worker: shared.Gpus = None,
    concurrency: shared.Concurrency = None,
    dry_run: shared.DryRun = False,
    price: shared.Price = None,
    as_json: shared.Json = False,
) -> None:
    """Search for a method's best settings, on held-out training images."""
    from distcl.api.request import Request
    from distcl.api.session import Session
    from distcl.api.tuning import Search, SearchFailedError
    from distcl.cli.live_view import LiveView
    from distcl.cli.plan_view import describe_plan, resolved, show_dry_run
    from distcl.config.validation import options_from
    from distcl.config.yaml_file import parse_assignments
    from distcl.search.options import SearchOptions

    shared.check_price(price, dry_run)
    compute = shared.make_compute(workers, address, cpus_per_worker, gpus_per_worker, concurrency)
    request = Request(
        dataset, method, preset, config, parse_assignments(assignments or []), data, seed, out, compute, overwrite
    )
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
    )
    with busy("Checking the settings and the data"):
        search = Search.plan(request, space, options)
    experiment, preview = search.experiments.for_search(search.base), search.preview
    plan = describe_plan(request, [experiment], search.folder, jobs=preview.budget)
    plan |= {
        "trials": preview.budget,
        "task_trainings": preview.planned_trainings(),
        "space": search.manifest.space,
    }
    say(f"  search     {plan['trials']} trials by {sampler} over {', '.join(search.space.dimensions)}")
    tasks = preview.trials[0].run.tasks
    say(f"  work       {plan['task_trainings']} task trainings to go, for {plan['trials']} trials × {tasks} tasks")
    if gpu_hours:
        say(f"  budget     {gpu_hours:g} GPU-hours (core-hours on a CPU), of which {preview.usage.hours:.3g} are spent")
    if dry_run:
        return show_dry_run(request, plan, search.loads(), resolved(experiment), as_json, price)
    try:
        with LiveView(bool(address)) as view, Session(request.compute, view) as session:
            result = search.run(session, test_winner)
    except SearchFailedError as error:
        if as_json:
            show_json(error.study)
        raise
    show_json(result) if as_json else show_study(result, search.base.values)
