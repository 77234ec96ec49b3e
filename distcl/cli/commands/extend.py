from typing import Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.views.output import busy


def extend(
    run: shared.Run,
    dataset: Annotated[str, Argument(metavar="FOLDER", help="One folder of images for each class, new or known.")],
    new_classes: Annotated[
        list[str] | None,
        Option("--new-class", metavar="NAME", help="A class that is new, although it looks like a known one."),
    ] = None,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="Exit 1 if the old classes' mean accuracy falls by more.")
    ] = None,
    config: shared.Config = None,
    assignments: shared.Assignments = None,
    layout: shared.Layout = None,
    seed: shared.Seed = None,
    out: shared.Out = None,
    overwrite: shared.Overwrite = False,
    trust_code: shared.TrustCode = False,
    workers: shared.Workers = 1,
    address: shared.Address = None,
    cpus_per_worker: shared.Cpus = None,
    gpus_per_worker: shared.Gpus = None,
    dry_run: shared.DryRun = False,
    estimate: shared.Estimate = True,
    as_json: shared.Json = False,
) -> None:
    """Learn more images, of new or known classes, into a new run. The old data is not needed."""
    from distcl.cli.single_run import run_and_show
    from distcl.cluster.compute import make_compute
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.extending import Extension, check_drop, check_max_drop
    from distcl.workflows.request import Request

    check_max_drop(max_drop)
    shared.check_dry_run(dry_run, estimate)
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker)
    request = Request(
        dataset,
        config=config,
        assignments=parse_assignments(assignments or []),
        seed=seed,
        out=out,
        compute=compute,
        overwrite=overwrite,
        layout=layout,
    )
    with busy("Checking the settings and the data"):
        extension = Extension.plan_from(run, request, trust_code, new_classes or [])
    if result := run_and_show(extension, request, dry_run, estimate, as_json):
        check_drop(result, max_drop)
