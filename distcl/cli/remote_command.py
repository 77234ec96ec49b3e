"""Checks a command's workflow as far as this machine can, and bundles it for a cluster."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import typer

from distcl.config.yaml_file import read_limited
from distcl.costs.gpu_memory import Gpu, checked_peak, without_its_data
from distcl.data.sources.cifar import is_downloaded
from distcl.data.sources.source import FULL_SIZES
from distcl.errors import NOTES, InputError
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.launch.bundle import Bundle
from distcl.launch.provider import Provider
from distcl.plugins.registry import absolute_name, shipped_file_name
from distcl.search.space_file import find_space
from distcl.store.config_file import find_config, to_yaml
from distcl.workflows.comparing import Compare
from distcl.workflows.plan import Workflow
from distcl.workflows.table_requests import TableRequests
from distcl.workflows.tabulating import Tabulate
from distcl.workflows.tuning import Tune

COMMANDS = ("tune", "train", "compare", "reproduce")


def bundle_for(context: typer.Context, command: list[str], cluster: Provider | None) -> Bundle:
    """Options are added, and never edited in place: the last of a repeated option wins."""
    name, *words = command[1:] if command[0] == "distcl" and command[1:] else command
    if name not in COMMANDS:
        raise InputError(f"submit runs {', '.join(COMMANDS)}, not {name}.")
    words = ["--address", "auto", *words]
    commands: Any = context.find_root().command
    parser = commands.get_command(context, name)
    workflow: Workflow[Any] = parser.invoke(parser.make_context(f"distcl {name}", list(words))).workflow
    workflow = replace(workflow, request=replace(workflow.request, is_remote=True))
    file = cluster.file if cluster else None
    bundle = Bundle([name, *words], results=file.results if file else None)
    _check_output(workflow, bundle.results)

    configs = workflow.configs()
    for config in configs:
        if config.code:
            path = f"methods/{shipped_file_name(config.settings.method.name)}"
            bundle.files[path] = json.dumps(asdict(config.code.files)).encode()
    _attach_files(bundle, workflow, ",".join(config.settings.method.name for config in configs))
    bundle.gpu_hours = workflow.options.hours if isinstance(workflow, Tune) else None

    if cluster and workflow.request.compute.gpus_per_worker != 0:
        bundle.gpu_bytes = _gpu_bytes(configs, workflow.request.compute.workers, cluster)

    needs_test = not isinstance(workflow, Tune) or workflow.test_winner
    downloads = configs[0].settings.dataset == "cifar100" and not configs[0].settings.data
    if file and file.kind == "slurm" and downloads and not is_downloaded("test" if needs_test else "train"):
        NOTES.warning("The job will download cifar100. If the nodes have no network, run `distcl fetch cifar100` here.")
    return bundle


def _gpu_bytes(configs: list[ResolvedConfig], workers: int, cluster: Provider) -> int:
    """Refuses what no card of the cluster can hold. The size of other data than the named sets is not known here."""
    largest = max((Gpu(name, gib, name != "T4") for name, gib in cluster.gpus()), key=lambda gpu: gpu.gib, default=None)
    named = (without_its_data(each) for each in configs if each.settings.dataset in FULL_SIZES)
    return checked_peak(named, workers, largest)


def _check_output(workflow: Workflow[Any], default_root: str | None) -> None:
    if workflow.request.overwrite:
        raise InputError(
            "A cluster may restart a job, and --overwrite would then delete its progress. Choose another --out."
        )
    out = os.fspath(workflow.request.out or "")
    if not (out or default_root) or (out and "://" not in out and not os.path.isabs(out)):
        raise InputError(
            "Results must outlive the job: give --out an s3:// or gs:// URI, or a shared folder's full path."
        )


def _attach_files(bundle: Bundle, workflow: Workflow[Any], methods: str) -> None:
    """Adds the files that the command names, and the options that name their copies instead."""
    if isinstance(workflow, Compare):
        bundle.arguments += ["--methods", methods]
        for name, variant in workflow.table.variants.items():
            if variant.space:
                bundle.arguments += ["--space", f"{name}={_copy(bundle, f'space/{name}', find_space(variant.space))}"]
    elif isinstance(workflow, Tabulate):
        _attach_table(bundle, workflow)
    elif bundle.files:  # a user's method
        bundle.arguments += ["--method", methods]
    if config := workflow.request.config:
        bundle.arguments += ["--config", _copy(bundle, "config", find_config(config))]
    if isinstance(workflow, Tune) and isinstance(workflow.source, str):
        bundle.arguments += ["--space", _copy(bundle, "space", find_space(workflow.source))]


def _attach_table(bundle: Bundle, workflow: Tabulate) -> None:
    """Attaches a copy of the table that names the bundle's copies of its files."""
    table, methods = workflow.table, TableRequests(workflow.table, workflow.request, workflow.part).methods
    document = table.model_dump(exclude={"config"})
    for number, (name, variant) in enumerate(table.variants.items()):
        config, space = table.beside(variant.config or table.config), table.beside(variant.space)
        files = {"config": config and find_config(config), "space": space and find_space(space)}
        copies = {key: f"../{_copy(bundle, f'{key}-{number}', path)}" for key, path in files.items() if path}
        document["variants"][name] |= copies | {"method": absolute_name(methods[name])}
    bundle.files[f"table/{table.name}.yaml"] = to_yaml(document).encode()
    bundle.arguments += ["--bundled-table", f"table/{table.name}.yaml"]


def _copy(bundle: Bundle, folder: str, path: Path) -> str:
    bundle.files[f"{folder}/{path.name}"] = read_limited(path)
    return f"{folder}/{path.name}"
