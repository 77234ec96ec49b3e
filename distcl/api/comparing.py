"""Several methods over several seeds, on the same tasks and with the same memory."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from distcl.api.estimating import Load
from distcl.api.locating import default_name, locate, manifest_of
from distcl.api.method_requests import is_shared, method_requests
from distcl.api.request import Request
from distcl.api.resume_notes import note_code, note_conditions, note_remembered_settings
from distcl.api.session import Session, check_batch, local_allocation
from distcl.api.training import Training
from distcl.api.tuning import Search
from distcl.config.yaml_file import Entry
from distcl.errors import InputError
from distcl.hashing import digest
from distcl.json_types import Values
from distcl.methods.resolved_config import ResolvedConfig, set_options
from distcl.report.comparison import ComparisonResult, MethodResult, as_csv, as_latex, as_markdown, summarise
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.search.options import SearchOptions
from distcl.search.published import published_result
from distcl.store.claim import check_available, claim, claim_subfolder
from distcl.store.file_names import RESULT, TABLES
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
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
    manifest: Manifest
    overwrite: bool

    @classmethod
    def plan(cls, request: Request, methods: str, seeds: int, tuning: SearchOptions | None) -> "Comparison":
        """Checks everything, and writes nothing."""
        if not 1 <= seeds <= MAX_SEEDS:
            raise InputError(f"--seeds must be from 1 to {MAX_SEEDS}, not {seeds}.")
        local_allocation(request.compute, single_job=False)
        experiments = Experiments()

        def draft(request: Request) -> tuple[dict[str, Request], dict[str, ResolvedConfig], Manifest]:
            requests = method_requests(request, methods, experiments)
            configs = {name: each.resolve_for(experiments) for name, each in requests.items()}
            return requests, configs, _manifest(request, configs, seeds, tuning, experiments)

        def name_of(request: Request) -> str:
            _, configs, manifest = draft(request)
            given = digest(_given_values(request, configs))
            return default_name(replace(manifest, fixed=manifest.fixed | {"given": given}))

        folder, request = locate(request, "comparison", name_of)
        requests, configs, manifest = draft(request)
        for config in configs.values():
            check_batch(experiments.for_test(config), request.compute)
        check_available(folder, manifest, request.overwrite)
        comparison = cls(configs, {}, manifest.seeds, experiments, folder, manifest, request.overwrite)
        for name, each in requests.items():
            if tuning:
                comparison.searches[name] = comparison._plan_search(name, each, tuning)
            else:
                comparison._check_runs(name, each)
        if request.stored:
            comparison._note_remembered(request, methods)
        return comparison

    def run(self, session: Session) -> ComparisonResult:
        with claim(self.folder, self.manifest, self.overwrite):
            self.folder.delete(RESULT)  # of an earlier launch with fewer methods or seeds
            configs, tuned = dict(self.configs), {}
            for name, search in self.searches.items():
                best = search.run(session).ranking()[0]
                configs[name], tuned[name] = search.config_of(best), best.params
            entries: dict[str, dict[int, tuple[Training, ScheduledRun]]] = {name: {} for name in configs}
            for name, config in configs.items():
                for seed, training in self._trainings(name, config).items():
                    claim_subfolder(training.folder, training.manifest)
                    entries[name][seed] = training, training.schedule(f"{name}, seed {seed}")
            session.run(Planner([run for each in entries.values() for _, run in each.values()]))
            methods = [_method_result(name, entries[name], tuned.get(name)) for name in configs]
            result = ComparisonResult(self.folder.location, methods)
            self.folder.write_json(RESULT, {"methods": [asdict(method) for method in methods]})
            for name, render in zip(TABLES, (as_markdown, as_latex, as_csv), strict=True):
                self.folder.write(name, render(result).encode())
            return result

    def loads(self) -> list[Load]:
        experiments, seeds = map(self.experiments.for_test, self.configs.values()), len(self.seeds)
        runs = [Load(experiment, seeds, seeds * (len(experiment.keys) - 1)) for experiment in experiments]
        return runs + [load for search in self.searches.values() for load in search.loads()]

    def _trainings(self, name: str, config: ResolvedConfig) -> dict[int, Training]:
        configs = {seed: config.changed({"seed": Entry(seed, "--seeds")}) for seed in self.seeds}
        return {
            seed: Training.inside(self.folder / _run_name(name, seed), self.experiments.for_test(each))
            for seed, each in configs.items()
        }

    def _plan_search(self, name: str, request: Request, tuning: SearchOptions) -> Search:
        out = (self.folder / f"{name}/study").location
        tuning = tuning.model_copy(update={"verdict": False})  # the comparison goes on to test the winner over seeds
        search = Search.plan(replace(request, out=out), None, tuning, self.experiments)
        if (size := search.preview.trial_count) < (tuning.trials or 0):
            raise InputError(f"{name}'s space has only {size} points. For equal budgets, give --trials {size}.")
        return search

    def _check_runs(self, name: str, request: Request) -> None:
        config = self.configs[name]
        trainings = self._trainings(name, config).values()
        for training in trainings:
            check_available(training.folder, training.manifest, self.overwrite)
        if request.stored:
            note_code(self.folder / name, request.stored, config)
            note_conditions(self.folder / name, [training.folder for training in trainings], config, request.compute)

    def _note_remembered(self, request: Request, methods: str) -> None:
        defaults = {}
        with suppress(InputError):  # as when only the folder names the data set
            fresh = method_requests(replace(request, stored=None), methods, self.experiments)
            defaults = {name: each.resolve_for(self.experiments).values for name, each in fresh.items()}
        for name, config in self.configs.items():
            note_remembered_settings(self.folder / name, config.values, defaults.get(name))


def _run_name(method: str, seed: int) -> str:
    return f"{method}/seed-{seed}"


def _given_values(request: Request, configs: dict[str, ResolvedConfig]) -> Values:
    keys = [key for key in request.given() if "." in key and key != "method.name"]
    return {key: config.values[key] for config in configs.values() for key in keys if key in config.values}


def _manifest(
    request: Request,
    configs: dict[str, ResolvedConfig],
    count: int,
    tuning: SearchOptions | None,
    experiments: Experiments,
) -> Manifest:
    first = next(iter(configs.values()))
    settings, methods = first.settings, [config.settings.method.name for config in configs.values()]
    seeds = [(settings.seed + step) % 2**32 for step in range(count)]
    command = ["compare", settings.dataset, *(["--data", settings.data] if settings.data else [])]
    command += ["--preset", settings.preset, "--seed", str(settings.seed), "--methods", ",".join(methods)]
    command += ["--seeds", str(count), *set_options(_given_values(request, configs))]
    command += ["--tune", *tuning.as_arguments()] if tuning else []
    # A comparison takes none of these options, and stored ones lack their keys.
    later_options = {"gpu_hours", "budget", "verdict", "verdict_seeds"}
    fixed: Values = {"--tune": tuning.model_dump(exclude=later_options) if tuning else None}
    manifest = manifest_of("comparison", experiments.for_test(first), command, request, fixed)
    # Methods may be added later, so only what all of them share must stay the same. Each run has the rest.
    shared = {key: value for key, value in first.values.items() if is_shared(key) or "." not in key}
    return replace(
        manifest,
        settings=shared,
        fixed={key: value for key, value in manifest.fixed.items() if not key.startswith("method ")},
        added={key: value for key, value in manifest.added.items() if key in shared},
        built_in_code=None,
        code=None,
        methods=methods,
        seeds=seeds,
        runs=[_run_name(name, seed) for name in configs for seed in seeds],
    )


def _method_result(name: str, entries: dict[int, tuple[Training, ScheduledRun]], tuned: Values | None) -> MethodResult:
    results = {seed: training.write_result() for seed, (training, run) in entries.items() if run.done}
    experiment = next(iter(entries.values()))[0].experiment
    return MethodResult(
        name,
        list(results),
        [_run_name(name, seed) for seed in results],
        summarise(list(results.values())),
        next((result.parameters for result in results.values()), None),
        tuned,
        published_result(experiment),
        [f"{run.name}: {run.failure.reason}" for _, run in entries.values() if run.failure],
        experiment.config.revision,
    )
