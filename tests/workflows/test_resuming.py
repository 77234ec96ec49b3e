"""Rerunning a command after the presets, the default space, a method or the machine have changed."""

from pathlib import Path

import pytest
import yaml

from distcl.config import shipped
from distcl.errors import InputError
from distcl.experiment.resolved_config import as_layer
from distcl.methods.er import Er
from distcl.plugins import method_code, registry
from distcl.store.folder import Folder
from distcl.workflows.comparing import Compare
from distcl.workflows.request import Request
from distcl.workflows.training import Train
from helpers import SMOKE, cli, experiment, in_process, interrupt_when, search, train_json, write_class_folders


def rerun(*options):
    return cli("train", *SMOKE, *options, "--json")


def compare(methods, out):
    request = Request("digits", preset="smoke", out=out)
    return Compare.of(request, methods, 1).plan().run(in_process(request.compute))


def test_a_new_setting_is_in_the_keys_only_away_from_its_old_value():
    assert "train.nesterov" not in experiment().acting_settings(1)
    assert experiment(train__nesterov=True).acting_settings(1)["train.nesterov"] is True
    train_json("--set", "train.momentum=0.5")
    assert "train.nesterov: False there, True now" in rerun("--set", "train.nesterov=true", "--out", "run").err


def test_a_stored_config_that_lacks_a_new_setting_gets_its_old_value_and_a_users_own_gets_the_presets(improve_presets):
    printed = yaml.safe_load(cli("train", *SMOKE, "--dry-run").out)
    del printed["train"]["nesterov"]
    configs = {"printed": printed, "own": {"dataset": "digits", "preset": "smoke"}}
    configs["exported"] = {"format": 1} | configs["own"]
    improve_presets()
    for name, config in configs.items():
        Path(name).write_text(yaml.dump(config))
    found = {name: Request(config=name).resolve().settings.train.nesterov for name in configs}
    assert found == {"printed": False, "exported": False, "own": True}


@pytest.mark.parametrize("out", ["run", None])
def test_a_run_keeps_its_settings_when_the_preset_moves_on_and_says_so(out, improve_presets):
    first = train_json("--set", "train.lr=0.05", out=out)
    options = ["--set", "train.lr=0.05", *(["--out", out] if out else [])]
    assert "keeps" not in rerun(*options).err
    improve_presets()
    for _ in range(2):
        again = rerun(*options)
        assert (again.json, "train.epochs 1 (not 2)" in again.err) == (first, True)
    assert rerun(*options, "--overwrite").json["history"][0]["steps"] == 6


def test_without_out_a_command_never_takes_the_folder_of_another_command(improve_presets):
    others = [train_json(*options, out=None)["out"] for options in (["--set", "train.lr=0.05"], ["--seed", 1])]
    improve_presets()
    plain = train_json(out=None)
    assert (plain["out"] in others, plain["history"][0]["steps"]) == (False, 6)
    assert train_json("--set", "train.lr=0.06", out=None)["out"] not in others


def test_out_alone_resumes_and_what_the_command_gives_must_still_match():
    first = train_json("--method", "er", "--seed", 3)
    alone = cli("train", "--out", "run", "--json")
    assert (alone.json, "run supplies the settings" in alone.err) == (first, True)
    assert "seed 3 (not 0), method.name er (not lvt)" in rerun("--out", "run").err
    for options in (["--seed", 4], ["--method", "lvt"], ["--preset", "small"]):
        assert rerun(*options, "--out", "run").status == 2


def test_a_study_keeps_its_settings_and_its_space_when_both_defaults_move_on(improve_presets, monkeypatch, caplog):
    Path("lvt-smoke.yaml").write_text("method.alpha: [1, 2]\n")
    monkeypatch.setattr(shipped, "shipped_folder", lambda name: Path.cwd())
    unbroken = search(None, "unbroken")
    with pytest.raises(KeyboardInterrupt):
        search(None, None, watch=interrupt_when(lambda planner: planner.runs[0].done))
    improve_presets()
    Path("lvt-smoke.yaml").write_text("method.beta: [1, 2, 3]\n")
    resumed = search(None, None)
    assert (resumed.trials, resumed.tasks_trained) == (unbroken.trials, unbroken.tasks_trained)
    assert "train.epochs 1 (not 2)" in caplog.text
    assert "keeps the space that it last searched" in caplog.text
    assert len(search("lvt-smoke", None).trials) == 5


@pytest.mark.parametrize("out", ["table", None])
def test_a_comparison_keeps_each_methods_settings_when_the_preset_moves_on(out, improve_presets, caplog):
    first = compare("er", out)
    improve_presets()
    again = compare("er,finetune", out)
    assert (again.out, again.methods[0]) == (first.out, first.methods[0])
    assert "er keeps the settings that it began with" in caplog.text
    assert cli("status", f"{again.out}/finetune/seed-0", "--json").json["history"][0]["steps"] == 6


def test_an_extension_keeps_what_its_first_command_set():
    train_json()
    command = ["extend", "run", write_class_folders("new", {"a": 6}), "--out", "more", "--json"]
    first, again = cli(*command, "--set", "train.epochs=3"), cli(*command)
    assert (again.json, "train.epochs 3" in again.err) == (first.json, True)


def test_work_of_an_older_revision_opens_and_extends_but_is_never_mixed_with_the_new(monkeypatch):
    first, default = train_json("--method", "er"), train_json("--method", "er", out=None)
    search({"seed": [0]}, method="er")
    cli("export", "study", "-o", "best.yaml")
    monkeypatch.setattr(Er, "revision", 2)
    assert "trained by revision 1 of its method, and this distcl has revision 2" in rerun("--out", "run").err
    with pytest.raises(InputError, match="revision 1"):
        search({"seed": [0, 1]}, method="er")
    anew = train_json("--method", "er", out=None)
    assert (anew["out"] == default["out"], anew["state"] == first["state"]) == (False, False)
    assert "by revision 1 of its method" in cli("status", "run").out
    assert cli("status", "study", "--json").json["revision"] == 1
    new = write_class_folders("new", {"a": 6})
    predicted = cli("predict", "run", new, "--json")
    assert (len(predicted.json), "trained by revision 1 of er" in predicted.err) == (6, True)
    assert [task["revision"] for task in cli("extend", "run", new, "--json").json["trained_with"]] == [1, 1, 1, 2]
    assert "tuned with revision 1 of er" in cli("train", "--config", "best.yaml").err


def test_a_users_method_has_the_revision_of_the_one_that_it_extends(monkeypatch):
    Path("mine.py").write_text("from distcl.methods.er import Er\nclass Mine(Er):\n    revision = 'draft'\n")
    before = experiment("mine.py").keys
    monkeypatch.setattr(Er, "revision", 2)
    assert set(experiment("mine.py").keys).isdisjoint(before)


def test_an_edit_to_a_built_in_method_without_a_new_revision_is_named(monkeypatch):
    train_json("--method", "er")
    edited = lambda source: method_code.fingerprint(source.replace("losses.mean()", "losses.sum()"))  # noqa: E731
    monkeypatch.setattr(registry, "fingerprint", edited)
    assert all("own code for er has changed" in rerun("--out", "run").err for _ in range(2))


@pytest.mark.parametrize(
    ("then", "wording"),
    [
        ({"device": "cuda", "precision": "bf16"}, "on a GPU in bf16 with 1 worker"),
        ({"precision": "bf16"}, "on a CPU in bf16 with 1 worker"),
        ({"workers": 2}, "on a CPU in fp32 with 2 workers"),
    ],
)
def test_scores_from_another_device_precision_or_worker_count_are_named(then, wording, caplog):
    here = {"device": "cpu", "precision": "fp32", "workers": 1, "revision": 1}
    assert train_json()["trained_with"] == [here] * 3
    search({"seed": [0]})
    assert "They are reused" not in rerun("--out", "run").err
    for folder in map(Folder, ("run", "study")):
        name = f"scores/{folder.names('scores')[0]}"
        folder.write_json(name, folder.read_json(name) | {"trained_with": [here | then]})
    note = f"has tasks that were trained {wording}. They are reused, although this launch would train on a CPU in fp32"
    assert f"run {note}" in rerun("--out", "run").err
    search({"seed": [0]})
    assert f"study {note}" in caplog.text


def test_the_precision_that_auto_chose_is_recorded_also_within_an_unfinished_task(monkeypatch, caplog):
    request = Request(
        "digits", preset="smoke", out="run", assignments=as_layer({"train.epochs": 18, "train.save_seconds": 0}, "")
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for module in ("forward", "learn"):
            patch.setattr(f"distcl.training.{module}.uses_bf16", lambda settings, device: True)
        stop = interrupt_when(lambda planner: planner.runs[0].furthest > (1, 25))
        Train(request).plan().run(in_process(request.compute, stop))
    Train(request).plan()
    assert "trained on a CPU in bf16" in caplog.text
