"""Experiment trackers. Each gives a trial one run, which a later launch finds again and continues."""

import importlib.util
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from distcl.config.keys import Values
from distcl.errors import InputError, suggestion
from distcl.metrics import Scores, row_mean
from distcl.search.summary import State
from distcl.store.folder import Folder
from distcl.store.tensorboard_log import event_file

PROJECT = "distcl"
Figures = dict[int, dict[str, float]]
"""The named figures of each task, by its number."""


class TrackedTrial(NamedTuple):
    id: str
    """The same in every launch, and unlike that of any other study's trial."""
    name: str
    settings: Values
    state: State
    score: float | None


class Tracker(ABC):
    library: ClassVar[str]

    def __init__(self, folder: Folder) -> None:
        self.folder, self.study_name = folder, Path(folder.location.partition("?")[0]).name

    @abstractmethod
    def log(self, trial: TrackedTrial, figures: Figures) -> None:
        """Adds the figures to the trial's run, and ends the run unless the trial is running."""

    def close(self) -> None:  # noqa: B027
        """Ends the runs of trials that have not ended."""


class TensorBoard(Tracker):
    library = "tensorboardX"

    def log(self, trial: TrackedTrial, figures: Figures) -> None:
        prefix = f"tensorboard/{trial.name}/events.out.tfevents."
        for task, named in figures.items():
            with event_file(self.folder, f"{prefix}{task:05d}") as writer:
                for name, value in named.items():
                    writer.add_scalar(name, value, task)
        if 1 in figures or trial.score is not None:
            from tensorboardX.summary import hparams

            settings = {
                key: each if isinstance(each, int | float) else str(each) for key, each in trial.settings.items()
            }
            with event_file(self.folder, f"{prefix}settings") as writer:
                for summary in hparams(settings, {"score": 0, "accuracy": 0}):  # this only names the metrics
                    writer.file_writer.add_summary(summary)
                if trial.score is not None:
                    writer.add_scalar("score", trial.score)


class WandB(Tracker):
    library = "wandb"

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._runs: dict[str, Any] = {}

    def log(self, trial: TrackedTrial, figures: Figures) -> None:
        import wandb

        if trial.id not in self._runs:
            self._runs[trial.id] = wandb.init(
                project=os.environ.get("WANDB_PROJECT", PROJECT),
                group=self.study_name,
                name=trial.name,
                id=trial.id,
                config=trial.settings,
                resume="allow",
                reinit="create_new",
                # The driver's output and machine are not the trial's, and a prompt for a key would never be seen.
                settings=wandb.Settings(console="off", silent=True, x_disable_stats=True, login_timeout=1),
            )
        run = self._runs[trial.id]
        if run.disabled:  # as after that prompt
            raise RuntimeError("W&B is disabled or not logged in. Run `wandb login`, or set WANDB_MODE=offline.")
        for task, named in figures.items():
            run.log(named, step=task, commit=True)
        if trial.state != "running":
            run.summary.update({"state": trial.state} | ({} if trial.score is None else {"score": trial.score}))
            self._runs.pop(trial.id).finish(exit_code=int(trial.state == "failed"))

    def close(self) -> None:
        for run in self._runs.values():
            run.finish()


class MLflow(Tracker):
    library = "mlflow"
    _STATUS: ClassVar = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._client: Any = None
        self._runs: dict[str, str] = {}

    def log(self, trial: TrackedTrial, figures: Figures) -> None:
        run = self._runs[trial.id] = self._runs.get(trial.id) or self._open(trial)
        for task, named in figures.items():
            for name, value in named.items():
                self._client.log_metric(run, name, value, step=task)
        if trial.score is not None:
            self._client.log_metric(run, "score", trial.score)
        if trial.state != "running":
            self._client.set_tag(run, "state", trial.state)
            self._client.set_terminated(self._runs.pop(trial.id), self._STATUS[trial.state])

    def close(self) -> None:
        for run in self._runs.values():
            self._client.set_terminated(run, "KILLED")

    def _open(self, trial: TrackedTrial) -> str:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        client = self._client = self._client or MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        for run in client.search_runs([experiment], f"tags.distcl_trial = '{trial.id}'"):
            client.update_run(run.info.run_id, "RUNNING")
            return str(run.info.run_id)
        tags = {"distcl_trial": trial.id, "study": self.study_name}
        run_id = client.create_run(experiment, tags=tags, run_name=trial.name).info.run_id
        client.log_batch(run_id, params=[Param(key, str(value)) for key, value in trial.settings.items()])
        return str(run_id)


TRACKERS: dict[str, type[Tracker]] = {"wandb": WandB, "mlflow": MLflow, "tensorboard": TensorBoard}


def check_tracker(name: str) -> None:
    if name not in TRACKERS:
        raise InputError(f"--log cannot be {name}. {suggestion(name, TRACKERS)}")
    if importlib.util.find_spec(library := TRACKERS[name].library) is None:
        raise InputError(f"--log {name} needs {library}. In distcl's folder, run: pip install '.[{name}]'")


def figures_after(task: int, scores: Scores) -> dict[str, float]:
    """The accuracies, the loss with its terms, and what else the task recorded."""
    row = scores.matrix[task - 1]
    by_task = {f"accuracy_on/task_{number}": each for number, each in enumerate(row, 1) if each is not None}
    return {"accuracy": row_mean(row), **by_task, **scores.history[task - 1]}
