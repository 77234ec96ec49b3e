"""Training one model on all training images, and testing it."""

from dataclasses import dataclass
from typing import Any

from distcl.api.estimating import Load
from distcl.api.request import Request, manifest_of
from distcl.api.session import Session, check_batch, local_allocation
from distcl.errors import DistclError
from distcl.methods.resolved_config import command_arguments
from distcl.scheduling.planner import Planner, ScheduledRun
from distcl.store.folder import Folder
from distcl.store.kept_images import KeptImages
from distcl.store.manifest import check_compatible, claim
from distcl.store.result import RunResult
from distcl.store.state import State
from distcl.store.state_store import StateStore
from distcl.store.thumbnails import write_thumbnails
from distcl.training.experiment import Experiment, Experiments


@dataclass
class Training:
    experiment: Experiment
    folder: Folder
    manifest: dict[str, Any]

    @classmethod
    def plan(cls, request: Request) -> "Training":
        """Checks everything, and writes nothing."""
        local_allocation(request.compute, single_job=True)
        experiments = Experiments()
        experiment = experiments.for_test(request.config_for(experiments))
        check_batch(experiment, request.compute)
        manifest = _manifest(experiment)
        run = cls(experiment, request.folder(manifest), manifest)
        check_compatible(run.folder, manifest)
        return run

    @classmethod
    def inside(cls, folder: Folder, experiment: Experiment) -> "Training":
        return cls(experiment, folder, _manifest(experiment))

    def schedule(self, name: str) -> ScheduledRun:
        tasks = len(self.experiment.keys)
        return ScheduledRun(name, self.experiment, self.folder, tasks, until=tasks)

    def run(self, session: Session, name: str = "run") -> RunResult:
        with claim(self.folder, self.manifest):
            run = self.schedule(name)
            session.run(Planner([run]), single_job=True)
            if run.failure:
                raise DistclError(run.failure.reason)
            return self.conclude()

    def conclude(self) -> RunResult:
        content = StateStore(self.folder).read(self.experiment.keys[-1])
        state = State.from_bytes(content or b"", f"The last state in {self.folder}")
        KeptImages.of(self.experiment.stream, state.memory.rows).write(self.folder)
        write_thumbnails(self.folder, self.experiment.stream, state.memory.rows)
        result = self.result(state)
        result.write(self.folder)  # last: it marks the run finished
        return result

    def result(self, state: State) -> RunResult:
        stream = self.experiment.stream
        exemplars = stream.train.ids[state.memory.rows].tolist()
        facts: dict[str, Any] = {
            "classes": stream.class_names,
            "exemplars": exemplars,
            "state": self.experiment.keys[-1],
        }
        return RunResult(self.folder.location, **facts, **state.scores.summary())

    def loads(self) -> list[Load]:
        return [Load(self.experiment, 1, len(self.experiment.keys) - len(self.experiment.inherited) - 1)]


def _manifest(experiment: Experiment) -> dict[str, Any]:
    return manifest_of("run", experiment, {}) | {"command": ["train", *command_arguments(experiment.config)]}
