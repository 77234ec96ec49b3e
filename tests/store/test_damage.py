"""Whatever happens to one file, each command gives the undamaged result or names that file."""

import json
import os
import random
import re
import shutil
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

from distcl.cli.views.live import LiveView
from distcl.store.formats import BACKUP, TABLES
from helpers import ROOT, SMOKE, cli, contents, write_class_folders

OUT = ["--set", "train.save_seconds=0", "--out", "out", "--json"]
TINY = [*SMOKE, "--set", "images.size=8", *OUT]
LVT = [*TINY, "--set", "model.widths=[8]"]
COMMANDS = {
    "run": ["train", *LVT, "--set", "train.min_steps=26"],
    "grid": ["tune", *LVT, "--space", "../space.yaml", "--verdict-seeds", 2, "--test-winner"],
    "race": ["tune", *LVT, "--space", "../space.yaml", "--budget", 9, "--no-verdict"],
    "extension": ["extend", "../finished run/out", "../photos", "--set", "train.min_steps=51", *OUT],
    "comparison": ["compare", *TINY, "--methods", "er,finetune", "--seeds", 1],
}
FOLDERS = [f"{state} {name}" for name in COMMANDS for state in ("finished", "killed")]
WORK_DONE = {"tasks_trained", "device_hours", "seconds"}
"""What training again really changes."""


def truncate(content, rng):
    return content[: rng.randrange(len(content))]


def overwrite(content, rng):
    start, length = rng.randrange(len(content)), rng.choice([1, 16, 16_000])
    return (content[:start] + rng.randbytes(length) + content[start + length :])[: len(content)]


def change_a_digit(content, rng):
    """The file still parses, so only a checksum can tell."""
    at = rng.choice([match.start() for match in re.finditer(rb"[1-9]", content)] or [0])
    return content[:at] + (b"2" if content[at : at + 1] == b"1" else b"1") + content[at + 1 :]


DAMAGES = {
    "truncate": truncate,
    "empty": lambda content, rng: b"",
    "overwrite": overwrite,
    "change a digit": change_a_digit,
    "delete": lambda content, rng: None,
}


class Originals:
    """Each folder is trained once. A killed one is a copy that was made while the command was at work."""

    def __init__(self, root):
        self.root, self._expected = root, {}
        write_class_folders(root / "photos", {"a": 5})
        (root / "space.yaml").write_text("method.alpha: [0.1, 1, 4]\nmethod.beta: [0.1, 2]")

    def folder(self, name):
        if not (self.root / name).exists():
            self._train(name.split()[1])
        return self.root / name / "out"

    def _train(self, kind):
        if kind == "extension":
            self.folder("finished run")
        finished, killed = (self.root / f"{state} {kind}" for state in ("finished", "killed"))
        is_run = kind in ("run", "extension")

        def copy_midway(view, planner):
            trained = len(list(Path("out").glob("**/scores/*.json"))) // 2  # each has a backup
            is_due = trained and list(Path("out").glob("states/*.progress.*")) if is_run else trained >= 5
            if is_due and not killed.exists():
                getattr(planner, "commit", lambda: None)()
                shutil.copytree(finished, killed)

        finished.mkdir()
        with chdir(finished), mock.patch.object(LiveView, "__call__", copy_midway):
            assert cli(*COMMANDS[kind]).status == 0

    def outcomes(self, name, file=None, content=None):
        """Of each command on a copy of the folder, in which the file has that content. The rerun comes last."""
        shutil.rmtree(work := self.root / "work", ignore_errors=True)
        shutil.copytree(self.folder(name), work / "out")
        if file:
            (work / "out" / file).unlink() if content is None else (work / "out" / file).write_bytes(content)
        reading = {
            "status": ["status", "out", "--json"],
            "report": ["report", "out", "-o", "page.html"],
            "export": ["export", "out", "--csv"],
            "predict": ["predict", "out", "../photos", "--json"],
        }
        commands = reading | {"rerun": COMMANDS[name.split()[1]], "status afterwards": reading["status"]}
        # Drawing would take most of the time, so the page gets the plots' figures instead.
        plots = dict.fromkeys(("over_tasks", "accuracy_matrix", "importance", "effect_of"), lambda *data: repr(data))
        with chdir(work), mock.patch.multiple("distcl.report.plots", **plots):
            found = {key: cli(*arguments) for key, arguments in commands.items()}
            if found["report"].status == 0:
                found["report"] = found["report"]._replace(
                    out=Path("page.html").read_text().partition("<!-- distcl")[0]
                )
        return found

    def expected(self, name):
        if name not in self._expected:
            self._expected[name] = self.outcomes(name)
        return self._expected[name]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return Originals(tmp_path_factory.mktemp("damage"))


def without(keys, text):
    return json.loads(text, object_hook=lambda found: {key: found[key] for key in found.keys() - keys})


def check(originals, name, file, damage, rng):
    content = (originals.folder(name) / file).read_bytes()
    damaged = DAMAGES[damage](content, rng)
    found = originals.outcomes(name, file, damaged)
    if file.name in TABLES and damaged not in (None, content):  # that may be the user's edit, so it must stay
        assert (found["rerun"].status, file.name in found["rerun"].err) == (2, True)
        return
    for command, expected in originals.expected(name).items():
        outcome, case = found[command], f"{command}, after {damage} {file} of the {name}: {found[command].err}"
        is_named = file.name in outcome.err
        if command in ("rerun", "status afterwards"):
            timed = WORK_DONE if file.name in found["rerun"].err else WORK_DONE - {"tasks_trained"}
            assert outcome.status == 0 and without(timed, outcome.out) == without(timed, expected.out), case
        elif outcome.status:
            assert is_named or outcome == expected, case
        elif command == "report" and is_named and file.name == "gallery.json":
            assert set(outcome.out.split()) <= set(expected.out.split()), case
        elif command == "status" and is_named and file.name == "result.json":
            assert outcome.json["tasks_trained"] == outcome.json["tasks"], case
        else:
            assert outcome.out == expected.out, case


def files_of(folder):
    return sorted(path.relative_to(folder) for path, content in contents(folder).items() if content)


def by_kind(files):
    """So that the many scores do not crowd out the one manifest."""
    kinds = {}
    for file in files:
        kinds.setdefault(re.sub(r"[0-9a-f]{32}|\d", "", str(file)), []).append(file)
    return list(kinds.values())


def folders(marks, otherwise):
    return [pytest.param(name, marks=marks.get(name, otherwise)) for name in FOLDERS]


@pytest.mark.xdist_group("damage")
@pytest.mark.parametrize("name", folders({"killed run": [], "finished grid": []}, pytest.mark.slow))
def test_damage_to_a_random_file_changes_no_result_in_silence(originals, name):
    rng = random.Random(name)
    files = [file for file in files_of(originals.folder(name)) if not {BACKUP, "tensorboard"} & set(file.parts)]
    for kind in rng.sample(by_kind(files), 2):
        check(originals, name, rng.choice(kind), rng.choice(list(DAMAGES)), rng)


@pytest.mark.xdist_group("damage")
@pytest.mark.parametrize("name", folders({"finished grid": pytest.mark.slow}, pytest.mark.exhaustive))
def test_damage_to_any_kind_of_file_changes_no_result_in_silence(originals, name):
    """DISTCL_TEST_EVERY_FILE=1 does each damage to each file, which takes far longer."""
    rng, files = random.Random(name), files_of(originals.folder(name))
    if os.environ.get("DISTCL_TEST_EVERY_FILE"):
        cases = [(file, damage) for file in files for damage in DAMAGES]
    else:
        cases = [(rng.choice(kind), rng.choice(list(DAMAGES))) for kind in by_kind(files)]
    for file, damage in cases:
        check(originals, name, file, damage, rng)


@pytest.fixture
def copy_of(originals):
    shutil.copy(originals.root / "space.yaml", ".")
    write_class_folders("photos", {"a": 2})
    Path("work").mkdir()
    os.chdir("work")
    return lambda name: shutil.copytree(originals.folder(name), Path("out"))


@pytest.mark.xdist_group("damage")
class TestCases:
    def test_the_best_trials_truncated_state_is_trained_again(self, copy_of):
        states = copy_of("finished grid") / "states"
        before, first = set(states.iterdir()), cli("status", "out", "--json").json
        best = max(before, key=lambda path: path.stat().st_size)
        best.write_bytes(best.read_bytes()[:1000])
        outcome = cli(*COMMANDS["grid"])
        assert f"states/{best.name} in out is damaged" in outcome.err
        assert (outcome.json["trials"], outcome.json["tasks_trained"]) == (first["trials"], first["tasks_trained"] + 2)
        assert set(states.iterdir()) == before and not Path("out/tensorboard").exists()
        assert "damaged" not in cli(*COMMANDS["grid"]).err

    @pytest.mark.parametrize("command", [["predict", "out", "../photos"], ["export", "out", "-o", "model.onnx"]])
    def test_zeros_inside_the_weights_are_refused_by_name(self, copy_of, command):
        (state,) = copy_of("finished run").glob("states/*")
        content = state.read_bytes()
        state.write_bytes(content[:-5000] + bytes(4000) + content[-1000:])
        outcome = cli(*command)
        assert (outcome.status, outcome.out) == (2, "")
        assert f"states/{state.name} in out is damaged. Rerun the command" in outcome.err

    def test_so_are_kept_images_that_have_changed(self, copy_of):
        images = copy_of("finished run") / "images.safetensors"
        images.write_bytes(images.read_bytes()[:-1] + b"\x07")
        assert "images.safetensors in out is damaged. Rerun" in cli("extend", "out", "../photos").err

    def test_one_state_cannot_pass_for_another(self, copy_of, originals):
        (state,) = copy_of("finished run").glob("states/*")
        shutil.copy(next(originals.folder("finished grid").glob("states/*")), state)
        assert f"{state.name} in out is damaged" in cli("predict", "out", "../photos").err

    def test_an_incomplete_result_is_named_with_its_remedy(self, copy_of):
        (copy_of("finished run") / "result.json").write_text('{"format": 1}')
        outcome = cli("status", "out")
        assert outcome.status == 2 and "result.json in out is damaged. Rerun the command" in outcome.err

    def test_json_that_an_editor_has_laid_out_anew_is_not_damaged(self, copy_of):
        folder, expected = copy_of("finished run"), cli("status", "out", "--json")
        for path in folder.glob("*.json"):
            text = json.dumps(json.loads(path.read_text()), indent=2)
            path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        for clutter in ("scores/.DS_Store", "states/Thumbs.db"):
            (folder / clutter).write_text("x")
        assert cli("status", "out", "--json") == expected
        assert "damaged" not in cli(*COMMANDS["run"]).err and (folder / "states/Thumbs.db").exists()

    def test_a_journal_that_is_damaged_in_both_copies_is_named_and_the_remedy_works(self, copy_of):
        folder, expected = copy_of("finished grid"), cli("status", "out", "--json").out
        for path in folder.glob("**/journal.log"):
            path.write_bytes(path.read_bytes()[:2000])
        for command in (["status", "out"], COMMANDS["grid"]):
            assert "journal.log in out is damaged. Delete that one file and rerun" in cli(*command).err
        (folder / "journal.log").unlink()
        assert without({"out"}, cli(*COMMANDS["grid"]).out) == without({"out"}, expected)


@pytest.mark.parametrize(
    "kind, command", [("run", ["train"]), ("study", ["tune", "--space=space.yaml", "--no-verdict"])]
)
@pytest.mark.parametrize("subfolder", ["scores", "states"])
def test_a_folder_without_checksums_or_backups_is_repaired_too(kind, command, subfolder):
    shutil.copytree(ROOT / "tests/stored/format-1", ".", dirs_exist_ok=True)
    expected = cli("status", kind, "--json").json
    for path in Path(kind, subfolder).iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    if (kind, subfolder) == ("study", "scores"):
        assert "the training time is unknown" in cli("report", kind).err
    outcome = cli(*command, "--config", "base.yaml", "--out", kind, "--json")
    assert path.name in outcome.err or "more in" in outcome.err
    assert outcome.json.get("trials") == expected.get("trials")
    assert outcome.json.get("state") == expected.get("state")
    assert "damaged" not in cli("report", kind).err
