"""Turns a comparison's request into one request for each of its methods."""

import os
from dataclasses import replace

from distcl.config.validation import fields_by_key
from distcl.config.yaml_file import Layer
from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import as_layer, schema_of
from distcl.plugins.registry import MethodClass, absolute_name, load_method, method_code, short_name
from distcl.store.claim import subfolders, trained_manifest
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.workflows.request import Request, remembered_settings


def is_shared(key: str) -> bool:
    return key.startswith("scenario.") or key in ("memory.size", "memory.per_class")


def method_requests(request: Request, listed: str, experiments: Experiments | None) -> dict[str, Request]:
    """Every method gets the first one's tasks and memory size, and those of the given settings that it has.

    Without `experiments` the data is not read, as when a command is checked before it is submitted.
    """
    methods = [method.strip() for method in listed.split(",") if method.strip()]
    names = [short_name(method) for method in methods]
    if not methods or len(set(names)) < len(names):
        raise InputError("--methods takes different methods, separated by commas, such as lvt,dkt,er.")
    given = request.given()
    if (named := given.pop("method.name", None)) and methods != [named.value]:
        raise InputError(f"{named.source}: a comparison takes its methods from --methods alone.")
    known = {method: keys_of(method) for method in methods}
    unknown = {key for key in given if not any(key in keys for keys in known.values())}
    shared = remembered_settings(request.stored, given) if request.stored else {}
    stored = stored_manifests(request)
    requests: dict[str, Request] = {}
    for name, method in zip(names, methods, strict=True):
        # A key that no method has is passed on, so that it is refused with a suggestion.
        own: Layer = {key: entry for key, entry in given.items() if key in known[method] or key in unknown}
        each = Request(method=method, assignments=shared | own, compute=request.compute)
        requests[name] = each = replace(each, overwrite=request.overwrite, stored=stored.get(name))
        if len(requests) == 1:
            values = (each.resolve_for(experiments) if experiments else each.resolve()).values
            shared |= as_layer({key: value for key, value in values.items() if is_shared(key)}, method)
    return requests


def method_class(method: str) -> MethodClass:
    name = absolute_name(method)
    return load_method(name, method_code(name))


def keys_of(method: str) -> set[str]:
    return set(fields_by_key(schema_of(method_class(method))))


def stored_manifests(request: Request) -> dict[str, Manifest]:
    """For each method or cell that the comparison has trained: its study's manifest, or else one of its runs'."""
    if request.stored is None or request.out is None:
        return {}
    found = subfolders(Folder(os.fspath(request.out)), request.stored)
    studies_last = sorted(found, key=lambda each: each[1].kind == "study")
    return {folder.location.split("/")[-2]: each for folder, each in studies_last if trained_manifest(folder)}


def spaces_by_method(options: list[str], names: list[str]) -> dict[str, str]:
    """From `--space` options, each a file for all methods, or METHOD=FILE for one."""
    spaces: dict[str, str] = {}
    for option in options:
        name, equals, file = option.partition("=")
        if not equals or os.path.exists(option):
            name, file = "", option
        elif name not in names:
            raise InputError(f"--space {option}: {name} is not among the methods, which are {', '.join(names)}.")
        spaces[name] = file
    return {name: space for name in names if (space := spaces.get(name, spaces.get("")))}
