from distcl.cli import options as shared
from distcl.cli.views.output import busy, show


def fetch(
    dataset: shared.Dataset = None,
    method: shared.Method = None,
    preset: shared.Preset = None,
    config: shared.Config = None,
    assignments: shared.Assignments = None,
    data: shared.Data = None,
    layout: shared.Layout = None,
) -> None:
    """Download and decode a data set, and any pretrained weights, for machines that have no network."""
    from distcl.config.yaml_file import parse_assignments
    from distcl.workflows.fetching import fetch_ahead
    from distcl.workflows.request import Request

    request = Request(dataset, method, preset, config, parse_assignments(assignments or []), data, layout=layout)
    with busy("Fetching"):
        show("\n".join(fetch_ahead(request)))
