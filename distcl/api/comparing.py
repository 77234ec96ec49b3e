"""Several methods over several seeds, on the same tasks and with the same memory."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from distcl.api.estimating import Load
from distcl.api.request import Request, manifest_of
from distcl.api.session import Session, check_batch, local_allocation
from distcl.api.training import Training
from distcl.api.tuning import Search
from distcl.config.validation import fields_by_key
from distcl.config.yaml_file import Entry, Layer
from distcl.errors import InputError
from distcl.hashing import digest
from distcl.methods.registry import short_name
from distcl.methods.resolved_config import ResolvedConfig, as_layer, command_arguments, set_options
from distcl.report.comparison import ComparisonResult, MethodResult, as_csv, as_latex, as_markdown, summarise
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.search.options import SearchOptions
from distcl.search.published import published_result
from distcl.store.folder import Folder
from distcl.store.manifest import check_compatible, claim, write_manifest
from distcl.store.result import RESULT
from distcl.training.experiment import Experiments

MAX_SEEDS = 100
DEFAULT_TUNING_TRIALS = 12


@dataclass
class Comparison:
    configs: dict[str, ResolvedConfig]
    searches: dict[str, Search]
    seeds: list[int]
    experiments: Experiments
    folder: Folder
    manifest: dict[str, Any]

    @classmethod
    def plan(cls, request: Request, methods: str, seeds: int, tuning: SearchOptions | None) -> "Comparison":
        if not 1 <= seeds <= MAX_SEEDS:
            raise InputError(f"--seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")
        requests = method_requests(request, methods)
        configs, experiments = {name: each.resolve() for name, each in requests.items()}, Experiments()
        local_allocation(request.compute, single_job=False)
        for config in configs.values():
            check_batch(experiments.for_test(config), request.compute)
        first = next(iter(configs.values()))
        manifest = manifest_of("comparison", experiments.for_test(first), {"--tune": tuning and tuning.model_dump()})
        manifest["methods"] = [config.settings.method.name for config in configs.values()]
        manifest["seeds"] = [(first.settings.seed + step) % 2**32 for step in range(seeds)]
        manifest["runs"] = [_run_name(name, seed) for name in configs for seed in manifest["seeds"]]
        asked = request.config_layer() | request.overrides()
        given = {
            key: config.values[key]
            for config in configs.values()
            for key in asked
            if "." in key and key in config.values
        }
        named = command_arguments(first)
        named = named[: named.index("--method")] + named[named.index("--preset") : named.index("--seed") + 2]
        manifest["command"] = ["compare", *named, "--methods", ",".join(manifest["methods"]), "--seeds", str(seeds)]
        manifest["command"] += set_options(given) + (["--tune", *tuning.as_arguments()] if tuning else [])
        # Methods may be added later, so only what all of them share must stay the same.
        manifest["settings"] = {key: v for key, v in first.values.items() if _is_shared(key) or "." not in key}
        manifest["fixed"].pop("method code", None)
        folder = request.folder(manifest | {"fixed": manifest["fixed"] | {"given": digest(given)}})
        check_compatible(folder, manifest)
        searches = {
            name: Search.plan(replace(each, out=(folder / f"{name}/study").location), None, tuning, experiments)
            for name, each in requests.items()
            if tuning
        }
        for name, search in searches.items():
            if tuning and search.preview.budget < (tuning.trials or 0):
                size = search.preview.budget
                raise InputError(f"{name}'s space has only {size} points. For equal budgets, give --trials {size}.")
        comparison = cls(configs, searches, manifest["seeds"], experiments, folder, manifest)
        for name in configs.keys() - searches.keys():
            for run in comparison._runs(name, configs[name]).values():
                check_compatible(run.folder, run.manifest)
        return comparison

    def run(self, session: Session) -> ComparisonResult:
        with claim(self.folder, self.manifest):
            self.folder.delete(RESULT)  # of an earlier launch with fewer methods or seeds
            configs, tuned = dict(self.configs), {}
            for name, search in self.searches.items():
                best = search.run(session).ranking()[0]
                configs[name], tuned[name] = search.config_of(best), best.params
            entries: dict[str, dict[int, tuple[Training, ScheduledRun]]] = {name: {} for name in configs}
            for name, config in configs.items():
                for seed, run in self._runs(name, config).items():
                    write_manifest(run.folder, run.manifest)
                    entries[name][seed] = run, run.schedule(f"{name}, seed {seed}")
            session.run(Planner([work for each in entries.values() for _, work in each.values()]))
            methods = [_method_result(name, entries[name], tuned.get(name)) for name in configs]
            result = ComparisonResult(self.folder.location, methods)
            self.folder.write_json(RESULT, {"methods": [asdict(method) for method in methods]})
            for name, render in (("table.md", as_markdown), ("table.tex", as_latex), ("table.csv", as_csv)):
                self.folder.write(name, render(result).encode())
            return result

    def loads(self) -> list[Load]:
        experiments, seeds = map(self.experiments.for_test, self.configs.values()), len(self.seeds)
        runs = [Load(experiment, seeds, seeds * (len(experiment.keys) - 1)) for experiment in experiments]
        return runs + [load for search in self.searches.values() for load in search.loads()]

    def _runs(self, name: str, config: ResolvedConfig) -> dict[int, Training]:
        experiments = {
            seed: self.experiments.for_test(config.changed({"seed": Entry(seed, "--seeds")})) for seed in self.seeds
        }
        return {
            seed: Training.inside(self.folder / _run_name(name, seed), experiment)
            for seed, experiment in experiments.items()
        }


def _run_name(method: str, seed: int) -> str:
    return f"{method}/seed-{seed}"


def _is_shared(key: str) -> bool:
    return key.startswith("scenario.") or key == "memory.size"


def method_requests(request: Request, listed: str) -> dict[str, Request]:
    """Every method gets the first one's tasks and memory size, and those of the settings that it has."""
    methods = [method.strip() for method in listed.split(",") if method.strip()]
    names = [short_name(method) for method in methods]
    if not methods or len(set(names)) < len(names):
        raise InputError("--methods takes different methods, separated by commas, such as lvt,dkt,er.")
    given = request.config_layer() | request.overrides()
    if "method.name" in given:
        raise InputError(f"{given['method.name'].source}: a comparison takes its methods from --methods alone.")
    bare = Request(compute=request.compute)
    general = {key: entry for key, entry in given.items() if not key.startswith(("method.", "model."))}
    requests: dict[str, Request] = {}
    shared: Layer = {}
    for name, method in zip(names, methods, strict=True):
        known = fields_by_key(type(replace(bare, method=method, assignments=general).resolve().settings))
        own = {key: entry for key, entry in given.items() if key in known}
        requests[name] = replace(bare, method=method, assignments=shared | own)
        shared = shared or as_layer({k: v for k, v in requests[name].resolve().values.items() if _is_shared(k)}, method)
    if unused := [key for key in given if not any(key in each.assignments for each in requests.values())]:
        replace(bare, method=methods[0], assignments=general | {unused[0]: given[unused[0]]}).resolve()  # raises
    return requests


def _method_result(
    name: str, entries: dict[int, tuple[Training, ScheduledRun]], tuned: dict[str, Any] | None
) -> MethodResult:
    results = {seed: run.conclude() for seed, (run, work) in entries.items() if work.done}
    published = published_result(next(iter(entries.values()))[0].experiment)
    return MethodResult(
        name,
        list(results),
        [_run_name(name, seed) for seed in results],
        summarise(list(results.values())),
        next((result.parameters for result in results.values()), None),
        tuned,
        published,
        [f"{work.name}: {work.failure.reason}" for _, work in entries.values() if work.failure],
    )
