"""Checks a command as far as this machine can, and bundles it for a cluster."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import typer

from distcl.cluster.compute import make_compute
from distcl.config.presets import NAMED_DATASETS
from distcl.config.table_file import TableFile
from distcl.config.validation import options_from
from distcl.config.yaml_file import Entry, parse_assignments, read_limited
from distcl.data.listing import SplitName
from distcl.data.sources.cifar import is_downloaded
from distcl.errors import NOTES, InputError
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.launch.bundle import Bundle
from distcl.launch.cluster_file import ClusterFile
from distcl.plugins.registry import absolute_name, shipped_file_name, short_name
from distcl.search.options import SearchOptions
from distcl.search.samplers import trial_budget
from distcl.search.space import find_space, load_space
from distcl.store.config_file import find_config, to_yaml
from distcl.workflows.method_requests import method_requests, spaces_by_method
from distcl.workflows.request import Request
from distcl.workflows.table_requests import Part, TableRequests

COMMANDS = ("tune", "train", "compare", "reproduce")


def bundle_for(context: typer.Context, command: list[str], file: ClusterFile | None) -> Bundle:
    """Options are appended, and never edited in place: the last of a repeated option wins."""
    name, *words = command[1:] if command[0] == "distcl" and command[1:] else command
    if name not in COMMANDS:
        raise InputError(f"submit runs {', '.join(COMMANDS)}, not {name}.")
    commands: Any = context.find_root().command
    given = commands.get_command(context, name).make_context(f"distcl {name}", list(words)).params
    if given["overwrite"]:
        raise InputError(
            "A cluster may restart a job, and --overwrite would then delete its progress. Choose another --out."
        )
    out, results = given["out"], file.results if file else None
    if not (out or results) or (out and "://" not in out and not os.path.isabs(out)):
        raise InputError(
            "Results must outlive the job: give --out an s3:// or gs:// URI, or a shared folder's full path."
        )
    bundle = Bundle([name, *words, "--address", given["address"] or "auto"], results=results)
    configs = _attach_table(bundle, given) if name == "reproduce" else _configs(name, given)
    bundle.gpu_hours = _search_options(given).hours if name == "tune" else None
    if file and file.kind == "slurm":
        _note_missing_data(configs[0], "train" if name == "tune" and not given["test_winner"] else "test")
    for config in configs:
        if config.code:
            path = f"methods/{shipped_file_name(config.settings.method.name)}"
            bundle.files[path] = json.dumps(asdict(config.code.files)).encode()
    if name != "reproduce" and bundle.files:
        names = ",".join(config.settings.method.name for config in configs)
        bundle.arguments += ["--methods" if name == "compare" else "--method", names]
    if given.get("config"):
        _attach(bundle, "--config", find_config(given["config"]))
    if given.get("space"):
        _attach(bundle, "--space", find_space(given["space"]))
    methods = [short_name(config.settings.method.name) for config in configs]
    for method, space in spaces_by_method(list(given.get("spaces") or []), methods).items():
        bundle.arguments += ["--space", f"{method}={_add_file(bundle, f'space/{method}', find_space(space))}"]
    return bundle


def _note_missing_data(config: ResolvedConfig, split: SplitName) -> None:
    if config.settings.dataset == "cifar100" and not config.settings.data and not is_downloaded(split):
        NOTES.warning("The job will download cifar100. If the nodes have no network, run `distcl fetch cifar100` here.")


def _add_file(bundle: Bundle, folder: str, path: Path) -> str:
    bundle.files[f"{folder}/{path.name}"] = read_limited(path)
    return f"{folder}/{path.name}"


def _attach(bundle: Bundle, option: str, path: Path) -> None:
    bundle.arguments += [option, _add_file(bundle, option.removeprefix("--"), path)]


def _attach_table(bundle: Bundle, given: dict[str, Any]) -> list[ResolvedConfig]:
    """Attaches a copy of the table that names the bundle's copies of its files. Returns each chosen cell's config."""
    table, part = (
        TableFile.read(given["table"]),
        Part(given["variants"], list(given["only"] or []), smoke=given["smoke"]),
    )
    requests = TableRequests(table, _request(given), part)
    document = table.model_dump(exclude={"config"})
    for number, (name, variant) in enumerate(table.variants.items()):
        config, space = table.beside(variant.config or table.config), table.beside(variant.space)
        files = {"config": config and find_config(config), "space": space and find_space(space)}
        copies = {key: f"../{_add_file(bundle, f'{key}-{number}', path)}" for key, path in files.items() if path}
        document["variants"][name] |= copies | {"method": absolute_name(requests.methods[name])}
    bundle.files[f"table/{table.name}.yaml"] = to_yaml(document).encode()
    bundle.arguments += ["--bundled-table", f"table/{table.name}.yaml"]
    requests = replace(requests, prepare=_without_remote_data)
    return [requests.request_of(cell).resolve() for cell in requests.selected()]


def _request(given: dict[str, Any]) -> Request:
    compute = make_compute(
        given["workers"], "auto", given["cpus_per_worker"], given["gpus_per_worker"], given.get("concurrency")
    )
    names = given.get("dataset"), given.get("method"), given["preset"], given.get("config")
    return Request(*names, parse_assignments(given["assignments"] or []), given["data"], given["seed"], compute=compute)


def _without_remote_data(request: Request) -> Request:
    settings = request.given()
    for key in ("dataset", "data"):
        value = settings.get(key, Entry(None, "")).value
        if isinstance(value, str) and value not in NAMED_DATASETS and not value.startswith(("/", "~")):
            raise InputError(f"Data does not travel with a job. Give the full path that {value} has on the head node.")
    weights = settings.get("model.weights", Entry(None, "")).value
    if isinstance(weights, str) and not weights.startswith(("/", "~")):
        raise InputError(f"Weights do not travel with a job. Give the full path that {weights} has on every node.")
    if isinstance(weights, str) and not os.path.exists(os.path.expanduser(weights)):  # the job checks them
        request = replace(request, assignments=request.assignments | {"model.weights": Entry(None, "submit")})
    if settings.get("dataset", Entry("digits", "")).value in NAMED_DATASETS:
        return request
    # The folder is on the cluster. Any data set will do to check the rest.
    assignments = {key: entry for key, entry in request.assignments.items() if key != "dataset"}
    return replace(request, dataset="digits", assignments=assignments)


def _configs(name: str, given: dict[str, Any]) -> list[ResolvedConfig]:
    request = _without_remote_data(_request(given))
    if name == "compare":
        return [each.resolve() for each in method_requests(request, given["methods"], None).values()]
    config = request.resolve()
    if name == "tune":
        trial_budget(load_space(given["space"], config, request.overrides()), _search_options(given))
    return [config]


def _search_options(given: dict[str, Any]) -> SearchOptions:
    return options_from(SearchOptions, **{option: given[option] for option in SearchOptions.model_fields})
