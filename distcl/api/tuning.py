"""Searching a space for the best settings, on held-out training images."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from distcl.api.estimating import Load
from distcl.api.request import Location, Request, manifest_of
from distcl.api.session import Session, check_batch, local_allocation
from distcl.api.training import Training
from distcl.errors import DistclError, InputError
from distcl.methods.resolved_config import ResolvedConfig, as_layer, command_arguments
from distcl.search.options import SearchOptions
from distcl.search.planner import SearchPlanner
from distcl.search.results import StudyResult, TrialResult, rank, read_study
from distcl.search.samplers import trial_budget
from distcl.search.space import Range, Space, load_space, parse_space
from distcl.search.study import Study
from distcl.store.folder import Folder
from distcl.store.manifest import check_compatible, claim
from distcl.store.state import State
from distcl.store.state_store import StateStore
from distcl.store.thumbnails import write_thumbnails
from distcl.training.experiment import Experiments

SpaceSource = Location | Mapping[str, object] | None


class SearchFailedError(DistclError):
    """No trial completed. The study says why."""

    def __init__(self, message: str, study: StudyResult) -> None:
        super().__init__(message)
        self.study = study


@dataclass
class Search:
    base: ResolvedConfig
    space: Space
    options: SearchOptions
    experiments: Experiments
    folder: Folder
    manifest: dict[str, Any]
    preview: SearchPlanner
    """The search as it stands before this launch."""

    @classmethod
    def plan(
        cls, request: Request, source: SpaceSource, options: SearchOptions, experiments: Experiments | None = None
    ) -> "Search":
        """Checks everything, the data and every known point included, and writes nothing."""
        base, experiments = request.resolve(), experiments or Experiments()
        if isinstance(source, Mapping):
            space = parse_space(as_layer(source, "space"), "space", base, request.overrides())
        else:
            space = load_space(None if source is None else Path(source), base, request.overrides())
        trial_budget(space, options)
        local_allocation(request.compute, single_job=False)
        base = request.config_for(experiments)  # only now, since it reads the data
        experiment = experiments.for_search(base)
        if (options.first_tasks or 0) > len(experiment.keys):
            raise InputError(
                f"--first-tasks is {options.first_tasks}, but there are only {len(experiment.keys)} tasks."
            )
        if options.confirm and "seed" in space.dimensions:
            raise InputError("--confirm reruns trials on other seeds, so the space cannot also search seed.")
        manifest = manifest_of(
            "study", experiment, {"--objective": options.objective, "--first-tasks": options.first_tasks}
        )
        manifest["space"] = {key: asdict(v) if isinstance(v, Range) else v for key, v in space.dimensions.items()}
        manifest["command"] = ["tune", *command_arguments(base), "--space", "space.yaml", *options.as_arguments()]
        folder = request.folder(manifest)
        check_compatible(folder, manifest)
        preview = SearchPlanner(base, space, options, experiments, folder)
        for each in [trial.run.experiment for trial in preview.trials] + preview.edge_experiments():
            check_batch(each, request.compute)
        return cls(base, space, options, experiments, folder, manifest, preview)

    def run(self, session: Session, test_winner: bool = False) -> StudyResult:
        with claim(self.folder, self.manifest):
            planner = SearchPlanner(self.base, self.space, self.options, self.experiments, self.folder)
            planner.start()
            try:
                session.run(planner)
                planner.review()
            finally:
                planner.study.journal.commit()
            if ranking := rank(planner.study.results()):
                self._write_thumbnails(planner, ranking[0])
                if test_winner:
                    self._test_winner(session, planner.study, ranking[0])
        result = read_study(self.folder, live=False)
        if result.best is None:
            reasons = Counter(trial.reason for trial in result.trials if trial.reason)
            cause = reasons.most_common(1)[0][0] if reasons else "The time budget ended before one could start."
            raise SearchFailedError(f"No trial completed. {cause}", result)
        return result

    def config_of(self, best: TrialResult) -> ResolvedConfig:
        return self.base.changed(as_layer(best.params, "the best trial"))

    def loads(self) -> list[Load]:
        runs = [trial.run for trial in self.preview.trials]
        first_tasks = len({run.experiment.keys[0] for run in runs if run.scores.tasks == 0})
        later_tasks = self.preview.planned_trainings() - first_tasks
        reruns = (self.options.confirm or 0) * (self.options.confirm_seeds - 1) * runs[0].tasks
        return [Load(runs[len(runs) // 2].experiment, first_tasks, later_tasks + reruns)]

    def _write_thumbnails(self, planner: SearchPlanner, best: TrialResult) -> None:
        experiment = planner.experiment_of(best.params)
        if content := StateStore(self.folder).read(experiment.keys[best.tasks - 1]):
            write_thumbnails(self.folder, experiment.stream, State.from_bytes(content, str(self.folder)).memory.rows)

    def _test_winner(self, session: Session, study: Study, best: TrialResult) -> None:
        run = Training.inside(self.folder / f"winner-{best.number}", self.experiments.for_test(self.config_of(best)))
        tested = run.run(session, f"trial {best.number} on all data")
        study.set_note("test", {"trial": best.number, **asdict(tested)})
        study.journal.commit()
