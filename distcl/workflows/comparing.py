"""Several methods over several seeds, on the same tasks and with the same memory."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from distcl.config.keys import Values
from distcl.config.table_file import MAX_SEEDS
from distcl.config.validation import options_from
from distcl.costs.disk_space import Storage
from distcl.errors import DistclError, InputError
from distcl.experiment.experiment import Experiments
from distcl.experiment.resolved_config import ResolvedConfig, set_options
from distcl.hashing import digest
from distcl.report.comparison import ComparisonResult, TableLayout, read_comparison
from distcl.report.comparison_tables import as_csv, as_latex, as_markdown
from distcl.scheduling.planner import Planner
from distcl.search.options import SearchOptions
from distcl.store.claim import check_available, claim
from distcl.store.file_names import MANIFEST, RESULT, TABLES
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.workflows.entrant import Entrant, run_name
from distcl.workflows.estimating import Load
from distcl.workflows.locating import default_name, locate, manifest_of
from distcl.workflows.method_requests import is_shared, method_requests, spaces_by_method, stored_manifests
from distcl.workflows.request import Request
from distcl.workflows.resume_notes import note_remembered_settings
from distcl.workflows.session import Session, local_allocation
from distcl.workflows.unused_settings import refuse_unused

DEFAULT_TUNING_TRIALS = 12


@dataclass
class Comparison:
    entrants: list[Entrant]
    folder: Folder
    manifest: Manifest
    overwrite: bool
    """Whether to delete all that the folder holds."""
    layout: TableLayout | None = None

    @classmethod
    def plan(
        cls, request: Request, methods: str, seeds: int, tuning: SearchOptions | None, spaces: Sequence[str] = ()
    ) -> "Comparison":
        """Checks everything, and writes nothing."""
        seeds_from(0, seeds)
        local_allocation(request.compute, single_job=False)
        experiments = Experiments()

        def draft(request: Request) -> tuple[dict[str, Request], dict[str, ResolvedConfig], Manifest]:
            requests = method_requests(request, methods, experiments)
            configs = {name: each.resolve_for(experiments) for name, each in requests.items()}
            return requests, configs, _manifest(request, configs, seeds, tuning, experiments)

        def name_of(request: Request) -> str:
            _, configs, manifest = draft(request)
            # So that a comparison that stalled can be resumed with more time.
            given = digest({k: v for k, v in _given_values(request, configs).items() if k != "train.stall_minutes"})
            return default_name(replace(manifest, fixed=manifest.fixed | {"given": given}))

        folder, request = locate(request, "comparison", name_of)
        requests, configs, manifest = draft(request)
        check_available(folder, manifest, request.overwrite, stored_tables(folder))
        space_of = spaces_by_method(list(spaces), list(requests))
        command = manifest.command + [word for each in space_of.items() for word in ("--space", "=".join(each))]
        entrants = [
            Entrant(name, requests[name], configs[name], manifest.seeds, folder, experiments) for name in configs
        ]
        for entrant in entrants:
            entrant.plan(tuning, space_of.get(entrant.name))
            entrant.check_budget()
        refuse_unused(request, [each for entrant in entrants for each in entrant.uses()], stored_manifests(request))
        if request.stored:
            _note_remembered(request, methods, entrants)
        return cls(entrants, folder, replace(manifest, command=command), request.overwrite)

    @property
    def configs(self) -> dict[str, ResolvedConfig]:
        return {entrant.name: entrant.config for entrant in self.entrants}

    def run(self, session: Session) -> ComparisonResult:
        with claim(self.folder, self.manifest, self.overwrite, stored_tables(self.folder)):
            for name in (RESULT, *TABLES):  # of an earlier launch with other methods or seeds
                self.folder.delete(name)
            for entrant in self.entrants:
                entrant.tune(session)
            scheduled = [entrant.schedule() for entrant in self.entrants]
            session.run(Planner([run for each in scheduled for _, run in each.values()]))
            methods = [entrant.write_results(each) for entrant, each in zip(self.entrants, scheduled, strict=True)]
            result = ComparisonResult(self.folder.location, methods, self.layout)
            for name, content in _tables(result).items():
                self.folder.write(name, content)
            self.folder.write_json(RESULT, {"methods": [asdict(method) for method in methods], "layout": self.layout})
            return result

    def loads(self) -> list[Load]:
        return [load for entrant in self.entrants for load in entrant.loads()]

    def storage(self) -> list[Storage]:
        return [each for entrant in self.entrants for each in entrant.storage()]


def _tables(result: ComparisonResult) -> dict[str, bytes]:
    renderers = zip(TABLES, (as_markdown, as_latex, as_csv), strict=True)
    return {name: render(result).encode() for name, render in renderers}


def stored_tables(folder: Folder) -> dict[str, bytes]:
    with suppress(DistclError):  # it holds no finished comparison
        return {} if folder.is_recorded(MANIFEST) else _tables(read_comparison(folder))
    return {}


def tuning_options(tune: bool, trials: int | None, prune: bool, spaces: Sequence[str]) -> SearchOptions | None:
    if tune:
        return options_from(SearchOptions, trials=DEFAULT_TUNING_TRIALS if trials is None else trials, prune=prune)
    if trials is not None or prune or spaces:
        raise InputError("--trials, --space and --prune act on the searches of --tune, which is not given.")
    return None


def check_failures(result: ComparisonResult) -> None:
    if failures := [failure for method in result.methods for failure in method.failures]:
        raise DistclError(f"{len(failures)} of the runs failed. {failures[0]}")


def seeds_from(first: int, count: int) -> list[int]:
    if not 1 <= count <= MAX_SEEDS:
        raise InputError(f"--seeds must be from 1 to {MAX_SEEDS}, not {count}.")
    return [(first + step) % 2**32 for step in range(count)]


def _note_remembered(request: Request, methods: str, entrants: list[Entrant]) -> None:
    defaults, experiments = {}, entrants[0].experiments
    with suppress(InputError):  # as when only the folder names the data set
        fresh = method_requests(replace(request, stored=None), methods, experiments)
        defaults = {name: each.resolve_for(experiments).values for name, each in fresh.items()}
    for entrant in entrants:
        note_remembered_settings(entrant.root / entrant.name, entrant.config.values, defaults.get(entrant.name))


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
    seeds = seeds_from(settings.seed, count)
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
        runs=[run_name(name, seed) for name in configs for seed in seeds],
    )
