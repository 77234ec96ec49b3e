from typing import Annotated

from typer import Argument, Option

from distcl.cli import options as shared
from distcl.cli.output import busy
from distcl.errors import DistclError, InputError


def extend(
    run: Annotated[str, Argument(metavar="RUN", help="A finished run, which is left untouched.")],
    dataset: Annotated[str, Argument(metavar="FOLDER", help="One folder of images for each new class.")],
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="Exit 1 if the old classes' mean accuracy falls by more.")
    ] = None,
    config: shared.Config = None,
    assignments: shared.Assignments = None,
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
    """Learn new classes as one more task, into a new run. The old data is not needed."""
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop must be from 0 to 100, not {max_drop}.")

    from distcl.api.extending import Extension
    from distcl.api.request import Request
    from distcl.cli.single_run import run_and_show
    from distcl.config.yaml_file import parse_assignments

    shared.check_dry_run(dry_run, estimate)
    compute = shared.make_compute(workers, address, cpus_per_worker, gpus_per_worker)
    request = Request(
        dataset,
        config=config,
        assignments=parse_assignments(assignments or []),
        seed=seed,
        out=out,
        compute=compute,
        overwrite=overwrite,
    )
    with busy("Checking the settings and the data"):
        extension = Extension.plan_from(run, request, trust_code)
    result = run_and_show(extension, request, dry_run, estimate, as_json)
    if result and max_drop is not None and (drop := result.old_class_drop or 0) > max_drop:
        raise DistclError(f"The old classes fell by {drop:.2f} points, more than --max-drop {max_drop:g}.")
