"""A comparison is a table without axes, whose variants are methods. Its folder fixes what all of them share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from distcl.config.keys import Values
from distcl.config.table_file import Cell, TableFile, Variant
from distcl.config.validation import options_from
from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import ResolvedConfig, set_options
from distcl.hashing import digest
from distcl.plugins.registry import short_name
from distcl.search.options import SearchOptions
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.workflows.entrant import Entrant, run_name
from distcl.workflows.locating import default_name, locate, manifest_of
from distcl.workflows.request import Request
from distcl.workflows.table_requests import Part, TableRequests, is_shared
from distcl.workflows.tabulating import Tabulate

DEFAULT_TUNING_TRIALS = 12
_TUNING_AS_STORED: Values = {"sampler": "grid", "prune": False, "prune_budget": 0.25, "objective": "final"}
_TUNING_AS_STORED |= {"minutes": None, "first_tasks": None, "confirm": None, "confirm_seeds": 3}
"""A tuned comparison's default folder is named by a hash of these, so they cannot change."""


@dataclass(frozen=True)
class Compare(Tabulate):
    tuning: SearchOptions | None

    @classmethod
    def of(
        cls,
        request: Request,
        listed: str,
        seeds: int,
        tuning: SearchOptions | None = None,
        spaces: Sequence[str] = (),
        vary_order: bool = False,
        kept_bytes: int | str | None = None,
    ) -> "Compare":
        """`listed` has the methods, separated by commas. Each of `spaces` is a file for all, or METHOD=FILE for one."""
        methods = [method.strip() for method in listed.split(",") if method.strip()]
        names = [short_name(method) for method in methods]
        if not methods or len(set(names)) < len(names):
            raise InputError("--methods takes different methods, separated by commas, such as lvt,dkt,er.")
        space_of = _spaces_by_method(spaces, names)
        variants = {
            name: Variant(method=method, space=space_of.get(name, space_of.get("")))
            for name, method in zip(names, methods, strict=True)
        }
        table = options_from(TableFile, variants={"any": {}}, vary_order=vary_order, kept_bytes=kept_bytes)
        table = table.model_copy(update={"variants": variants})  # a method's name may be longer than a variant's
        table._path = Path("--methods")  # in the working directory, from which its files are named
        return cls(request, "", table, Part(seeds=seeds), tuning)

    def locate(self, experiments: Experiments) -> tuple[Folder, Request]:
        def name_of(request: Request) -> str:
            requests = TableRequests(self.table, request, self.part, experiments)
            configs = [requests.request_of(cell).resolve_for(experiments) for cell in requests.cells]
            manifest = self._shared_manifest(request, configs, experiments)
            # So that a comparison that stalled can be resumed with more time.
            given = digest({k: v for k, v in _given_values(request, configs).items() if k != "train.stall_minutes"})
            return default_name(replace(manifest, fixed=manifest.fixed | {"given": given}))

        return locate(self.request, "comparison", name_of)

    def manifest(self, request: Request, entrants: list[Entrant]) -> Manifest:
        return replace(
            self._shared_manifest(request, [each.config for each in entrants], entrants[0].experiments),
            seeds=entrants[0].seeds,
            runs=[run_name(each.name, seed) for each in entrants for seed in each.seeds],
        )

    def layout(self) -> None:
        return None

    def tuning_of(self, cell: Cell) -> SearchOptions | None:
        return self.tuning

    def _shared_manifest(self, request: Request, configs: list[ResolvedConfig], experiments: Experiments) -> Manifest:
        first, tuning = configs[0], self.tuning
        settings, methods = first.settings, [config.settings.method.name for config in configs]
        command = ["compare", settings.dataset, *(["--data", settings.data] if settings.data else [])]
        command += ["--preset", settings.preset, "--seed", str(settings.seed), "--methods", ",".join(methods)]
        command += ["--seeds", str(self.seed_count), *set_options(_given_values(request, configs))]
        command += ["--tune", *tuning.as_arguments()] if tuning else []
        for name, variant in self.table.variants.items():
            command += ["--space", f"{name}={variant.space}"] if variant.space else []
        fairness: Values = {"--vary-order": True} if self.table.vary_order else {}
        fairness |= {} if self.table.kept_bytes is None else {"--kept-bytes": int(self.table.kept_bytes)}
        command += [option if value is True else f"{option}={value}" for option, value in fairness.items()]
        budget: Values = {"budget": tuning.budget} if tuning and tuning.budget else {}
        searches: Values | None = {**_TUNING_AS_STORED, "trials": tuning.trials, **budget} if tuning else None
        fixed: Values = {"--tune": searches, **fairness}
        manifest = manifest_of("comparison", experiments.for_test(first), command, request, fixed)
        # Methods may be added later, so only what all of them share must stay the same. Each run has the rest.
        shared = {key: value for key, value in first.values.items() if is_shared(key) or "." not in key}
        if self.table.kept_bytes is not None:
            del shared["memory.size"]
        return replace(
            manifest,
            settings=shared,
            fixed={key: value for key, value in manifest.fixed.items() if not key.startswith("method ")},
            added={key: value for key, value in manifest.added.items() if key in shared},
            built_in_code=None,
            code=None,
            methods=methods,
        )


def tuning_options(
    tune: bool, trials: int | None, budget: int | str | None, spaces: Sequence[str]
) -> SearchOptions | None:
    if tune:
        is_given = trials is not None or budget is not None
        return options_from(SearchOptions, trials=trials if is_given else DEFAULT_TUNING_TRIALS, budget=budget)
    if trials is not None or budget is not None or spaces:
        raise InputError("--trials, --budget and --space act on the searches of --tune, which is not given.")
    return None


def _spaces_by_method(options: Sequence[str], names: list[str]) -> dict[str, str]:
    """The space for all methods is under the empty name."""
    spaces: dict[str, str] = {}
    for option in options:
        name, equals, file = option.partition("=")
        if not equals or os.path.exists(option):
            name, file = "", option
        elif name not in names:
            raise InputError(f"--space {option}: {name} is not among the methods, which are {', '.join(names)}.")
        spaces[name] = file
    return spaces


def _given_values(request: Request, configs: list[ResolvedConfig]) -> Values:
    keys = [key for key in request.given() if "." in key and key != "method.name"]
    return {key: config.values[key] for config in configs for key in keys if key in config.values}
