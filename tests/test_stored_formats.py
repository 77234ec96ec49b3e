"""What each format version stored must open whole in every later release. Never rewrite these folders."""

import shutil

import pytest

from helpers import ROOT, cli, write_class_folders


@pytest.fixture(params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("distcl.scheduling.job.learn", lambda *arguments: pytest.fail("it trained again"))
    monkeypatch.setattr("distcl.cluster.runtime.ray_session", lambda address: pytest.fail("it trained again"))


def test_a_stored_config_and_run_open_resume_predict_and_extend(stored, monkeypatch):
    result = cli("status", "run", "--json").json
    assert cli("train", "--config", "best.yaml", "--out", "run", "--json").json == result
    assert cli("report", "run").status == 0
    new = write_class_folders("new", {"a": 3})
    assert {each["label"] for each in cli("predict", "run", new, "--json").json} <= set(result["classes"])
    folder = new.absolute().parent
    monkeypatch.undo()
    extended = cli("extend", folder / "run", folder / "new", "--out", folder / "more", "--json").json
    assert extended["class_accuracy_before"] == result["class_accuracy"]


def test_a_stored_study_opens_resumes_and_exports(stored):
    result = cli("status", "study", "--json").json
    assert cli("tune", "--config", "base.yaml", "--space", "space.yaml", "--out", "study", "--json").json == result
    assert cli("export", "study", "--json").json["origin"]["score"] == result["best"]["score"]
    assert cli("report", "study").status == 0
