"""One cell of a table: a method with its settings, perhaps searched first, then tested over seeds."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace

from distcl.config.keys import Values
from distcl.costs.disk_space import Storage
from distcl.costs.kept_bytes import Keeping
from distcl.costs.timing import Load
from distcl.errors import InputError
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.resolved_config import ResolvedConfig, as_layer
from distcl.report.comparison import MethodResult, TableCell, summarise
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.search.options import SearchOptions
from distcl.search.published import published_result
from distcl.search.results import read_study
from distcl.search.summary import rank
from distcl.store.claim import check_available, claim_subfolder
from distcl.store.folder import Folder
from distcl.workflows.request import Request
from distcl.workflows.resume_notes import note_code, note_conditions
from distcl.workflows.session import Session, check_batch
from distcl.workflows.training import RunPlan
from distcl.workflows.tuning import SearchPlan, Tune


def run_name(name: str, seed: int) -> str:
    return f"{name}/seed-{seed}"


@dataclass
class Entrant:
    name: str
    request: Request
    config: ResolvedConfig
    seeds: list[int]
    root: Folder
    """The table's."""
    experiments: Experiments
    varies_order: bool = False
    """Whether each seed has a class order of its own."""
    cell: TableCell | None = None
    search: SearchPlan | None = None
    tuned: Values | None = None
    scheduled: dict[int, tuple[RunPlan, ScheduledRun]] = field(default_factory=dict)
    """By seed, once its runs have been given to the workers."""

    @property
    def experiment(self) -> Experiment:
        return self.experiments.for_test(self.config)

    def plan(self, tuning: SearchOptions | None, space: str | None = None) -> None:
        """Checks everything, and writes nothing."""
        request, folder = self.request, self.root / self.name
        check_batch(self.experiment, request.compute)
        if tuning:
            tuning = tuning.model_copy(update={"verdict": False})  # its winner goes on to be tested over seeds
            tune = Tune(replace(request, out=(folder / "study").location), space, tuning)
            self.search = tune.resolve_search(self.experiments)
        elif folder.names():
            trainings = self.trainings().values()
            for training in trainings:
                check_available(training.folder, training.manifest, request.overwrite)
            if request.stored:
                note_code(folder, request.stored, self.config)
                note_conditions(folder, [training.folder for training in trainings], self.config, request.compute)

    def uses(self) -> list[Experiment]:
        return [self.experiment, *(self.search.uses() if self.search else [])]

    def check_budget(self) -> None:
        if self.search and (size := self.search.preview.trial_count) < (self.search.options.trials or 0):
            advice = f"Give it `trials: {size}`." if self.cell else f"For equal budgets, give --trials {size}."
            raise InputError(f"{self.name}'s space has only {size} points. {advice}")

    def check_kept_bytes(self, budget: int | None) -> None:
        """The memory was fitted to the budget before the search, which must not then change what else is kept."""
        if budget is not None and self.search and not self.search.preview.space.holds_kept_bytes:
            keeping, memory = Keeping.of(self.experiment), self.config.settings.memory
            for each in self.search.uses():
                other = replace(Keeping.of(each), all_images=keeping.all_images)
                if other != keeping or each.config.settings.memory.size != memory.size:
                    raise InputError(
                        f"{self.name}'s space changes how many bytes it keeps, which are to be held equal."
                    )

    def trainings(self) -> dict[int, RunPlan]:
        configs = {seed: self._config_of(seed) for seed in self.seeds}
        return {
            seed: RunPlan.inside(self.root / run_name(self.name, seed), self.experiments.for_test(each), self.request)
            for seed, each in configs.items()
        }

    def _config_of(self, seed: int) -> ResolvedConfig:
        order_seed = (self.config.settings.scenario.order_seed + seed * self.varies_order) % 2**32
        return self.config.changed(as_layer({"seed": seed, "scenario.order_seed": order_seed}, "--seeds"))

    def loads(self) -> list[Load]:
        """Until a search has its winner, the runs after it count in full."""
        first_tasks, later_tasks = len(self.seeds), len(self.seeds) * (len(self.experiment.keys) - 1)
        if self.search and (self.search.preview.planned_trainings() or self.request.overwrite):
            return [Load(self.experiment, first_tasks, later_tasks), *self.search.loads()]
        entrant = self
        if self.search and (ranking := rank(self.search.preview.study.summary().trials)):
            entrant = replace(self, config=self.search.config_of(ranking[0].params))
        if not self.request.overwrite and (self.root / self.name).names():
            left = [load for training in entrant.trainings().values() for load in training.loads()]
            first_tasks, later_tasks = sum(each.first_tasks for each in left), sum(each.later_tasks for each in left)
        return [Load(self.experiment, first_tasks, later_tasks)]

    def storage(self) -> list[Storage]:
        runs = Storage(self.experiment, len(self.seeds), len(self.seeds))
        return [runs, *(self.search.storage() if self.search else [])]

    def stages(self, session: Session) -> Generator[Planner, None, None]:
        """Its search, if it has one, and then its runs."""
        if self.search:
            self.root.record(f"{self.name}/study")
            yield from self.search.stages(session)
            self.tuned = read_study(self.search.folder, live=False).ranking()[0].params
            self.config = self.search.config_of(self.tuned)
        for seed, training in self.trainings().items():
            self.root.record(run_name(self.name, seed))
            claim_subfolder(training.folder, training.manifest, self.request.overwrite)
            self.scheduled[seed] = training, training.schedule(f"seed {seed}")
        yield Planner(run for _, run in self.scheduled.values())

    def write_results(self) -> MethodResult:
        scheduled = self.scheduled
        for training, run in scheduled.values():
            if run.failure:
                training.record_failure(run.failure)
        results = {seed: training.write_result() for seed, (training, run) in scheduled.items() if run.done}
        return MethodResult(
            self.name,
            list(results),
            [run_name(self.name, seed) for seed in results],
            summarise(list(results.values())),
            next((result.parameters for result in results.values()), None),
            self.tuned,
            None if self.cell else published_result(self.experiment),
            [f"{run.name}: {run.failure.reason}" for _, run in scheduled.values() if run.failure],
            self.config.revision,
            self.cell,
            max((each.kept_bytes["total"] for each in results.values() if each.kept_bytes), default=None),
        )
