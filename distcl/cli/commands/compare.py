from typing import TYPE_CHECKING, Annotated

from typer import Option

from distcl.cli import options as shared
from distcl.cli.views.output import busy, say, show_json
from distcl.cli.views.result import show_comparison

if TYPE_CHECKING:
    from distcl.cluster.compute import Compute
    from distcl.workflows.comparing import Comparison


def compare(
    methods: Annotated[
        str, Option(metavar="A,B,...", help="The methods. All get the first one's tasks and memory size.")
    ],
    dataset: shared.Dataset = None,
    seeds: Annotated[int, Option(metavar="N", help="Runs of each method, from --seed up.")] = 3,
    tune: Annotated[bool, Option("--tune", help="First search each method's space.")] = False,
    trials: Annotated[int | None, Option(metavar="N", help="Each method's budget for --tune. Default: 12.")] = None,
    spaces: Annotated[
        list[str] | None,
        Option("--space", metavar="[METHOD=]FILE", help="A space for --tune, in place of the default ones."),
    ] = None,
    prune: shared.Prune = False,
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
    """Train several methods over several seeds, and tabulate their test results."""
    from distcl.cli.views.plan import describe_disk, describe_plan, resolved, show_dry_run
    from distcl.cluster.compute import make_compute
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.comparing import Comparison, tuning_options
    from distcl.workflows.request import Request

    shared.check_dry_run(dry_run, estimate, price)
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker, concurrency)
    given = parse_assignments(assignments or [])
    request = Request(dataset, None, preset, config, given, data, seed, out, compute, overwrite, layout=layout)
    tuning = tuning_options(tune, trials, prune, spaces or [])
    with busy("Checking the settings and the data"):
        comparison = Comparison.plan(request, methods, seeds, tuning, spaces or [])
    names = list(comparison.configs)
    experiments = {entrant.name: entrant.experiment for entrant in comparison.entrants}
    plan = describe_plan(request, list(experiments.values()), comparison.folder, jobs=len(names) * seeds)
    plan |= {"runs": len(names) * seeds, "trials": len(names) * (tuning.trials or 0) if tuning else 0}
    say(
        f"  work       {len(names)} methods × {seeds} seeds"
        + (f", after {tuning.trials} trials each" if tuning else "")
    )
    plan |= describe_disk(plan, comparison.storage(), comparison.folder)
    if dry_run:
        return show_dry_run(
            request,
            plan,
            comparison.loads() if estimate else None,
            {name: resolved(experiment, as_json) for name, experiment in experiments.items()},
            as_json,
            price,
        )
    run_and_show(comparison, compute, as_json)


def run_and_show(comparison: "Comparison", compute: "Compute", as_json: bool) -> None:
    from distcl.cli.views.live import LiveView
    from distcl.workflows.comparing import check_failures
    from distcl.workflows.session import Session

    with LiveView(bool(compute.address)) as view, Session(compute, view) as session:
        result = comparison.run(session)
    (show_json if as_json else show_comparison)(result)
    check_failures(result)
