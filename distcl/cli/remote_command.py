"""Checks a command as far as this machine can, and bundles it for a cluster."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import typer

from distcl.api.method_requests import method_requests
from distcl.api.request import Request
from distcl.cli.options import make_compute
from distcl.config.presets import NAMED_DATASETS
from distcl.config.validation import options_from
from distcl.config.yaml_file import Entry, parse_assignments
from distcl.data.cifar import is_downloaded
from distcl.data.listing import SplitName
from distcl.errors import NOTES, InputError
from distcl.launch.bundle import Bundle
from distcl.launch.cluster_file import ClusterFile
from distcl.methods.registry import shipped_file_name
from distcl.methods.resolved_config import ResolvedConfig
from distcl.search.options import SearchOptions
from distcl.search.samplers import trial_budget
from distcl.search.space import find_space, load_space
from distcl.store.config_file import find_config

COMMANDS = ("tune", "train", "compare")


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
    configs = _configs(name, given)
    bundle.gpu_hours = _search_options(given).hours if name == "tune" else None
    if file and file.kind == "slurm":
        _note_missing_data(configs[0], "train" if name == "tune" and not given["test_winner"] else "test")
    for config in configs:
        if config.code:
            path = f"methods/{shipped_file_name(config.settings.method.name)}"
            bundle.files[path] = json.dumps(asdict(config.code.files)).encode()
    if bundle.files:
        names = ",".join(config.settings.method.name for config in configs)
        bundle.arguments += ["--methods" if name == "compare" else "--method", names]
    if given["config"]:
        _attach(bundle, "--config", find_config(given["config"]))
    if given.get("space"):
        _attach(bundle, "--space", find_space(given["space"]))
    return bundle


def _note_missing_data(config: ResolvedConfig, split: SplitName) -> None:
    if config.settings.dataset == "cifar100" and not config.settings.data and not is_downloaded(split):
        NOTES.warning("The job will download cifar100. If the nodes have no network, run `distcl fetch cifar100` here.")


def _attach(bundle: Bundle, option: str, path: Path) -> None:
    name = f"{option.removeprefix('--')}/{path.name}"
    bundle.files[name] = path.read_bytes()
    bundle.arguments += [option, name]


def _configs(name: str, given: dict[str, Any]) -> list[ResolvedConfig]:
    compute = make_compute(
        given["workers"], "auto", given["cpus_per_worker"], given["gpus_per_worker"], given.get("concurrency")
    )
    assignments = parse_assignments(given["assignments"] or [])
    request = Request(
        given["dataset"],
        given.get("method"),
        given["preset"],
        given["config"],
        assignments,
        given["data"],
        given["seed"],
        compute=compute,
    )
    settings = request.given()
    for key in ("dataset", "data"):
        value = settings.get(key, Entry(None, "")).value
        if isinstance(value, str) and value not in NAMED_DATASETS and not value.startswith(("/", "~")):
            raise InputError(f"Data does not travel with a job. Give the full path that {value} has on the head node.")
    if settings.get("dataset", Entry("digits", "")).value not in NAMED_DATASETS:
        # The folder is on the cluster. Any data set will do to check the rest.
        assignments = {key: entry for key, entry in request.assignments.items() if key != "dataset"}
        request = replace(request, dataset="digits", assignments=assignments)
    if name == "compare":
        return [each.resolve() for each in method_requests(request, given["methods"], None).values()]
    config = request.resolve()
    if name == "tune":
        trial_budget(load_space(given["space"], config, request.overrides()), _search_options(given))
    return [config]


def _search_options(given: dict[str, Any]) -> SearchOptions:
    return options_from(SearchOptions, **{option: given[option] for option in SearchOptions.model_fields})
