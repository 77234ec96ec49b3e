"""A user's method is its code: the file and the local modules that it imports."""

import shutil
import sys
from pathlib import Path

import pytest

import distcl
from distcl.store.folder import Folder
from helpers import ROOT, SMOKE, cli, resolved, search, train_json, write_class_folders

METHOD = """
import distcl
{imports}

class Mine(distcl.Method):
    def loss(self, task, batch):
        {inside}
        return WEIGHT * super().loss(task, batch)
"""
# The method's name, its file, its imports at the top and within a function, and the file that holds WEIGHT.
LAYOUTS = {
    "a file": ("lab/mine.py", "lab/mine.py", "WEIGHT = 1.0", "", "lab/mine.py"),
    "a file beside it": ("lab/mine.py", "lab/mine.py", "from weights import WEIGHT", "", "lab/weights.py"),
    "a relative import": ("lab/my method.py", "lab/my method.py", "from .weights import *", "", "lab/weights.py"),
    "within a function": ("lab/mine.py", "lab/mine.py", "", "import a.b; WEIGHT = a.b.WEIGHT", "lab/a/b.py"),
    "on the path": ("lab/mine.py", "lab/mine.py", "from weights import WEIGHT", "", "path/weights.py"),
    "a folder that it adds": (
        "lab/mine.py",
        "lab/mine.py",
        "import sys; sys.path.insert(0, __file__.replace('mine.py', '../lib')); from extra import WEIGHT",
        "",
        "lib/extra.py",
    ),
    "a module": ("mine:Mine", "path/mine.py", "WEIGHT = 1.0", "", "path/mine.py"),
    "a package": ("kit.mine:Mine", "path/kit/mine.py", "from . import WEIGHT", "", "path/kit/__init__.py"),
    "installed": (
        "kit.mine:Mine",
        "site-packages/kit/mine.py",
        "from kit import WEIGHT",
        "",
        "site-packages/kit/__init__.py",
    ),
}


@pytest.fixture(autouse=True)
def own_path(tmp_path, monkeypatch):
    for folder in ("path", "site-packages"):
        (tmp_path / folder).mkdir()
        monkeypatch.syspath_prepend(tmp_path / folder)
    yield
    for name in ("extra", "kit", "kit.mine"):
        sys.modules.pop(name, None)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def edit(path, old, new):
    assert old in Path(path).read_text()
    write(path, Path(path).read_text().replace(old, new))


def lay_out(layout="a file beside it"):
    """Returns the options that name the method, and the file that holds its weight."""
    name, file, imports, inside, holder = LAYOUTS[layout]
    write(holder, "WEIGHT = 1.0\n")
    write(file, METHOD.format(imports=imports, inside=inside))
    return ["--method", name], holder


def predict(*options, run="run"):
    return cli("predict", run, write_class_folders("photos", {"a": 2}), *options, "--json")


@pytest.mark.parametrize(
    "layout",
    [
        each if each in ("a file beside it", "a package") else pytest.param(each, marks=pytest.mark.slow)
        for each in LAYOUTS
    ],
)
def test_a_comment_changes_nothing_and_an_edit_never_gives_the_old_scores(layout):
    method, holder = lay_out(layout)
    first = train_json(*method)
    labels = predict().json
    edit(holder, "WEIGHT = 1.0", "WEIGHT = 1.0  # the paper's")
    assert (train_json(*method), predict().json) == (first, labels)
    edit(holder, "WEIGHT = 1.0", "WEIGHT = 0.5")
    refused = cli("train", *SMOKE, *method, "--out", "run")
    assert (refused.status, "method code" in refused.err, "--overwrite" in refused.err) == (2, True, True)
    assert (predict().status, predict("--trust-code").json) == (2, labels)
    second = train_json(*method, "--overwrite")
    assert second["state"] != first["state"]
    assert second["history"][0]["loss"] < 0.75 * first["history"][0]["loss"]


def test_the_default_folder_follows_the_code_and_not_its_place():
    method, holder = lay_out()
    first = train_json(*method, out=None)
    shutil.move("lab", "moved")
    assert train_json("--method", "moved/mine.py", out=None) == first
    Path("moved/mine.py").rename("moved/renamed.py")
    assert train_json("--method", "moved/renamed.py", out=first["out"]) == first
    shutil.move("moved/renamed.py", "moved/mine.py")
    shutil.move("moved", "lab")
    edit(holder, "1.0", "0.5")
    assert train_json(*method, out=None)["out"] != first["out"]


def test_two_classes_of_one_file_do_not_share_a_folder():
    write("two.py", "import distcl\nclass A(distcl.Method): pass\nclass B(distcl.Method): pass\n")
    train_json("--method", "two.py:A")
    assert cli("train", *SMOKE, "--method", "two.py:B", "--out", "run").status == 2


def test_a_method_that_crashed_at_its_first_step_can_be_fixed_in_the_same_folder():
    method, holder = lay_out()
    edit(holder, "1.0", "None")
    assert cli("train", *SMOKE, *method, "--out", "run").status == 1
    with pytest.raises(distcl.DistclError, match="No trial completed"):
        search({"seed": [0, 1]}, method=method[1])
    edit(holder, "None", "1.0")
    assert len(train_json(*method)["matrix"]) == 3
    assert [(trial.number, trial.state) for trial in search({"seed": [2]}, method=method[1]).trials] == [
        (0, "complete")
    ]


def test_a_run_outlives_its_methods_files_but_runs_its_copy_only_when_trusted():
    method, holder = lay_out()
    edit(holder, "WEIGHT", "open('executed', 'w').close()\nWEIGHT")
    train_json(*method)
    labels = predict().json
    shutil.rmtree("lab")
    Path("executed").unlink()
    # As for a run from elsewhere, whose code this process has never loaded.
    edit("run/method-copy/weights.py", "WEIGHT", "# new here\nWEIGHT")
    new = write_class_folders("new", {"x": 5})
    for command in (["predict", "run", new], ["extend", "run", new], ["export", "run", "-o", "model.onnx"]):
        outcome = cli(*command)
        assert (outcome.status, "--trust-code" in outcome.err, "run/method-copy" in outcome.err) == (2, True, True)
    with pytest.raises(distcl.InputError, match="trust_code=True"):
        distcl.load("run")
    assert [cli(*command).status for command in (["status", "run"], ["report", "run"])] == [0, 0]
    assert cli("train", *SMOKE, "--out", "run").status == 2
    assert not Path("executed").exists()
    assert predict("--trust-code").json == labels
    assert Path("executed").exists()
    assert cli("extend", "run", new, "--trust-code", "--out", "more").status == 0
    assert distcl.load("more", trust_code=True).classes[-1] == "x"
    edit("run/method-copy/weights.py", "1.0", "2.0")
    assert "no longer the code that trained" in predict("--trust-code").err


@pytest.mark.parametrize("through", ["run", "link"])
def test_a_run_cannot_pass_its_own_copy_off_as_the_users_file(through):
    train_json(*lay_out("a file")[0])
    Path("link").symlink_to("run")
    manifest = Folder("run").read_json("distcl.json")
    manifest["code"]["files"]["paths"]["mine.py"] = str(Path.cwd().resolve() / through / "method-copy/mine.py")
    Folder("run").write_json("distcl.json", manifest)
    assert "--trust-code" in predict().err


def test_two_methods_each_get_their_own_module_of_one_name():
    for name, weight in (("first", 1.0), ("second", 0.0)):
        write(f"{name}/{name}.py", METHOD.format(imports="from weights import WEIGHT", inside=""))
        write(f"{name}/weights.py", f"WEIGHT = {weight}")
    losses = [
        train_json("--method", f"{name}/{name}.py", out=name + "-run")["history"][0]["loss"]
        for name in ("first", "second")
    ]
    assert losses[0] > losses[1] == 0
    assert "weights" not in sys.modules


def test_a_file_that_is_named_like_an_installed_package_can_import_that_package():
    write("yaml.py", METHOD.format(imports="import yaml; WEIGHT = yaml.safe_load('1.0')", inside=""))
    assert list(resolved("yaml.py").code.files.sources) == ["__method__.py"]


def test_an_error_in_an_imported_file_is_named_with_its_line():
    method, holder = lay_out()
    write(holder, "\nWEIGHT = 1 / 0\n")
    outcome = cli("train", *SMOKE, *method)
    assert (outcome.status, "weights.py, line 2: ZeroDivisionError" in outcome.err) == (2, True)


def test_code_that_cannot_be_tracked_is_named_on_resuming(monkeypatch):
    write(
        "dynamic.py", METHOD.format(imports="import importlib; WEIGHT = importlib.import_module('math').e", inside="")
    )
    monkeypatch.setattr(
        sys.modules["__main__"],
        "InNotebook",
        type("InNotebook", (distcl.Method,), {"__module__": "__main__"}),
        raising=False,
    )
    for name, reason in (("dynamic.py", "other than by import statements"), ("__main__:InNotebook", "no source file")):
        first, again = (cli("train", *SMOKE, "--method", name) for _ in range(2))
        assert (first.status, again.status, reason in first.err, reason in again.err) == (0, 0, False, True)


def test_an_export_says_if_the_code_has_changed_since_it_was_tuned():
    method, holder = lay_out()
    search({"seed": [0]}, method=method[1])
    cli("export", "study", "-o", "best.yaml")
    assert "has changed" not in cli("train", "--config", "best.yaml").err
    edit(holder, "1.0", "0.5")
    assert "The code of mine has changed since best.yaml was tuned" in cli("train", "--config", "best.yaml").err


def test_a_method_of_the_first_release_adds_a_phase():
    result = train_json("--method", ROOT / "tests/methods/first_release_method.py")
    assert [task["steps"] for task in result["history"]] == [3 + 2] * 3


def test_a_run_whose_method_imports_draw_opens_although_no_new_one_can_begin(monkeypatch):
    write("old.py", METHOD.format(imports="from distcl.methods.task import Draw; WEIGHT = 1.0", inside=""))
    monkeypatch.setattr("distcl.methods.task.Draw", distcl.BatchIndices, raising=False)
    train_json("--method", "old.py")
    labels = predict().json
    del sys.modules["distcl.methods.task"].Draw
    edit("old.py", "1.0", "1.0  # so that it is imported again")
    assert "cannot import name 'Draw'" in cli("train", *SMOKE, "--method", "old.py").err
    assert predict().json == labels
