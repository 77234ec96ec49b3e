from distcl.cli import options as shared
from distcl.cli.views.output import busy


def train(
    dataset: shared.Dataset = None,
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
    dry_run: shared.DryRun = False,
    estimate: shared.Estimate = True,
    price: shared.Price = None,
    as_json: shared.Json = False,
) -> None:
    """Train one model on all training images, and report on the test set."""
    from distcl.cli.single_run import run_and_show
    from distcl.cluster.compute import make_compute
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.request import Request
    from distcl.workflows.training import Training

    shared.check_dry_run(dry_run, estimate, price)
    compute = make_compute(workers, address, cpus_per_worker, gpus_per_worker)
    given = parse_assignments(assignments or [])
    request = Request(dataset, method, preset, config, given, data, seed, out, compute, overwrite, layout=layout)
    with busy("Checking the settings and the data"):
        training = Training.plan(request)
    run_and_show(training, request, dry_run, estimate, as_json, price)
