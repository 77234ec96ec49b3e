"""--log, with each real library on a local store, and results as DataFrames."""

import json
import threading
from pathlib import Path
from statistics import fmean

import pytest

import distcl
from distcl.report import trackers, trial_log
from helpers import SMOKE, cli, interrupt_when, needs_isolation, search

SPACE = {"method.alpha": [0.5, 2]}


def search_in_three_launches(tracker):
    """It is stopped within a trial, resumed, and run again with nothing left to do."""
    with pytest.raises(KeyboardInterrupt):
        search(SPACE, log=[tracker], watch=interrupt_when(lambda planner: planner.runs[1].scores.tasks == 2))
    search(SPACE, log=[tracker])
    return search(SPACE, log=[tracker])


def accuracies(trial):
    return [(task, pytest.approx(fmean(row), abs=1e-4)) for task, row in enumerate(trial.matrix, 1)]


def test_tensorboard_gets_a_run_for_each_trial():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    result = search_in_three_launches("tensorboard")
    assert sorted(path.name for path in Path("study/tensorboard").iterdir()) == ["trial-0", "trial-1"]
    for trial in result.trials:
        events = EventAccumulator(f"study/tensorboard/trial-{trial.number}").Reload()
        assert [(event.step, event.value) for event in events.Scalars("accuracy")] == accuracies(trial)
        terms = {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"] if tag.startswith("loss/")}
        assert terms.keys() == {f"loss/{name}" for name in ("new", "injection", "replay", "distillation", "attention")}
        assert sum(terms.values()) == pytest.approx(events.Scalars("loss")[-1].value, rel=1e-5)
        content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        settings = metadata.parse_session_start_info_plugin_data(content).hparams
        assert settings["method.alpha"].number_value == trial.params["method.alpha"]


@needs_isolation
@pytest.mark.slow
def test_mlflow_gets_a_run_for_each_trial(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    client = MlflowClient()  # which makes the database, and would take longer than an interrupted search waits
    result = search_in_three_launches("mlflow")
    runs = client.search_runs([client.get_experiment_by_name("distcl").experiment_id], order_by=["run_name"])
    for run, trial in zip(runs, result.trials, strict=True):
        history = client.get_metric_history(run.info.run_id, "accuracy")
        assert [(metric.step, metric.value) for metric in history] == accuracies(trial)
        assert (run.info.status, run.data.metrics["score"]) == ("FINISHED", trial.score)
        assert float(run.data.params["method.alpha"]) == trial.params["method.alpha"]
        assert run.data.metrics["loss/replay"] > 0


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    content, position = path.read_bytes(), 7  # a LevelDB log after a header. These are shorter than its one block
    while position < len(content):
        size = int.from_bytes(content[position + 4 : position + 6], "little")
        yield Record.FromString(content[position + 7 : position + 7 + size])
        position += 7 + size


@needs_isolation
@pytest.mark.slow
def test_wandb_gets_a_run_for_each_trial(monkeypatch, tmp_path):
    import wandb

    for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    search(SPACE)
    try:
        search(SPACE, log=["wandb"])  # after the fact
        result = search(SPACE, log=["wandb"])
    finally:
        wandb.teardown()
    assert cli("status", "study").status == 0  # W&B's own sys.exit would make it 1
    for path, trial in zip(sorted(tmp_path.rglob("*.wandb"), key=lambda path: path.name), result.trials, strict=True):
        records = list(wandb_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        settings = {item.key: json.loads(item.value_json) for item in run.config.update}
        assert (run.display_name, settings["method.alpha"]) == (f"trial-{trial.number}", trial.params["method.alpha"])
        rows = [
            {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in records
            if record.HasField("history")
        ]
        assert [(row["_step"], row["accuracy"]) for row in rows] == accuracies(trial)
        assert rows[-1]["loss/replay"] > 0


def test_a_tracker_that_fails_loses_no_training_and_is_caught_up_later(caplog):
    Path("study").mkdir()
    Path("study/tensorboard").touch()  # in the place of its folder
    assert search(SPACE, log=["tensorboard"]).trials == search(SPACE, "plain").trials
    assert caplog.text.count("--log tensorboard has stopped") == 1
    Path("study/tensorboard").unlink()
    assert search(SPACE, log=["tensorboard"]).tasks_trained == 5
    assert len(list(Path("study/tensorboard").glob("*/*"))) == 2 * 4


def test_a_tracker_that_hangs_is_given_up(monkeypatch, caplog):
    release = threading.Event()
    monkeypatch.setattr(trackers.TensorBoard, "log", lambda *arguments: release.wait())
    monkeypatch.setattr(trial_log, "PATIENCE_SECONDS", 0.1)
    assert search(SPACE, log=["tensorboard"]).tasks_trained == 5
    release.set()
    assert "does not answer" in caplog.text


def test_an_unknown_or_missing_tracker_is_refused_before_training(monkeypatch):
    assert "Did you mean wandb?" in cli("tune", *SMOKE, "--log", "wanb").err
    monkeypatch.setattr(trackers.MLflow, "library", "not_installed")
    with pytest.raises(distcl.InputError, match=r"pip install '.\[mlflow\]'"):
        distcl.tune("digits", log="mlflow")


def test_a_studys_dataframe_has_a_row_for_each_trial_and_every_searched_setting():
    search({"method.r0": [0.1]})
    result = search(SPACE)
    frame = distcl.read("study").to_dataframe()
    assert frame[["method.r0", "method.alpha"]].values.tolist() == [[0.1, 1], [1, 0.5], [1, 2]]
    assert frame.score.tolist() == [trial.score for trial in result.trials]
    assert ((frame.low < frame.score) & (frame.score < frame.high)).all()
    assert ",".join(frame.columns) == cli("export", "study", "--csv").out.splitlines()[0]
