from typing import Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.commands.compare import run_and_show
from distcl.cli.views.output import busy, show_json
from distcl.errors import InputError


def reproduce(
    table: Annotated[
        str, Argument(metavar="TABLE", help="lvt, dkt, online, another shipped table, or your FILE.yaml.")
    ],
    variants: Annotated[str | None, Option(metavar="A,B,...", help="Run only these variants.")] = None,
    only: Annotated[list[str] | None, Option(metavar="AXIS=A,B,...", help="Run only these values of an axis.")] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Runs of each cell. Default: the table's.")] = None,
    smoke: Annotated[bool, Option("--smoke", help="Try each variant for seconds, on the digits.")] = False,
    preset: Annotated[str | None, Option(metavar="NAME", help="In place of the table's.")] = None,
    assignments: shared.Assignments = None,
    data: shared.Data = None,
    seed: shared.Seed = None,
    out: shared.Out = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Delete the chosen cells' results, and start anew.")] = False,
    workers: shared.Workers = 1,
    address: shared.Address = None,
    cpus_per_worker: shared.Cpus = None,
    gpus_per_worker: shared.Gpus = None,
    concurrency: shared.Concurrency = None,
    dry_run: shared.DryRun = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Make --dry-run time every cell, which takes a while.")
    ] = False,
    price: shared.Price = None,
    as_json: shared.Json = False,
    bundled_table: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Run a table of variants over axes and seeds, and show each result beside the published one."""
    if estimate and not dry_run:
        raise InputError("--estimate acts only with --dry-run.")
    shared.check_dry_run(dry_run, True, price)

    from distcl.cli.views.plan import describe_table, resolved, show_cells, show_estimate
    from distcl.cluster.compute import make_compute
    from distcl.config.table_file import TableFile
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.reproducing import plan_table
    from distcl.workflows.request import Request
    from distcl.workflows.table_requests import Part

    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker, concurrency)
    request = Request(
        None, None, preset, None, parse_assignments(assignments or []), data, seed, out, compute, overwrite
    )
    part = Part(variants, only or [], seeds, smoke)
    with busy("Checking the table and the data"):
        comparison, chosen = plan_table(table, TableFile.read(bundled_table or table), request, part)
    plan = describe_table(request, comparison, chosen)
    if not dry_run:
        return run_and_show(comparison, compute, as_json)
    loads = [load for entrant in chosen for load in entrant.loads()] if estimate or price is not None else None
    plan["estimate"] = loads and show_estimate(request, plan, loads, price)
    if as_json:
        return show_json(
            {"settings": {entrant.name: resolved(entrant.experiment, as_json) for entrant in chosen}, "plan": plan}
        )
    show_cells(chosen)
