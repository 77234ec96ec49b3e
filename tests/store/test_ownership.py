"""distcl replaces and deletes only what it wrote, whatever a file is called."""

import os
import random
import re
import shutil
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

from distcl.errors import InputError
from distcl.store.folder import Folder
from helpers import EXAMPLE_METHOD, ROOT, SMOKE, cli, contents, train_json, write_class_folders

TINY = [*SMOKE, "--set", "images.size=8", "--set", "scenario.classes=4"]
BRIEF = ["--method", "finetune", "--set", "images.size=8", "--set", "scenario.classes=4"]
DIVERGING = ["--set", "train.lr=1e30", "--set", "train.clip=0", "--set", "train.epochs=3"]
SEARCH = ["--space", "../space.yaml", "--verdict-seeds", 2, "--test-winner", "--log", "tensorboard"]
COMMANDS = {
    "train": ["train", *TINY, "--method", EXAMPLE_METHOD],
    "diverging train": ["train", *TINY, "--method", "er", *DIVERGING],
    "tune": ["tune", *TINY, "--method", "er", *SEARCH],
    "compare": ["compare", *TINY, "--methods", "er", "--seeds", 1, "--tune", "--trials", 1],
    "reproduce": ["reproduce", "../table.yaml", "--smoke", "--gpus-per-worker", 0],
    "extend": ["extend", "../parent", "../photos"],
    "rename": ["rename", "../parent", "0", "zero"],
    "remove": ["remove", "../parent", "0"],
}
OTHER_NAMES = [
    *("report.html", "journal-parts/7.log", "tensorboard/mine/events.out.tfevents.1", "method-copy/mine.py"),
    *("states/mine.safetensors", f"states/{'a' * 32}.safetensors", "scores/mine.json", "distcl-written/mine"),
    *("winner-9/result.json", "er/seed-9/result.json", f".{'a' * 32}.distcl-partial", "notes/a.distcl-partial"),
    *("distcl-backup/mine", "verdict-runs/mine"),
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Holds the inputs of the commands, and what each of them writes."""
    root = tmp_path_factory.mktemp("ownership")
    write_class_folders(root / "photos", {"a": 5})
    (root / "space.yaml").write_text("train.lr: [0.01, 0.3]")
    (root / "table.yaml").write_text("variants: {er: }")
    assert cli("train", *TINY, "--method", "er", "--out", root / "parent").status == 0
    for name, command in COMMANDS.items():
        (root / name).mkdir()
        with chdir(root / name):
            assert cli(*command, "--out", "out").status == (name == "diverging train")
    return root


def plant(names, rng):
    """Where nothing has that name yet."""
    planted = {}
    for path in (Path("out", name) for name in names):
        if not path.exists() and not any(parent.is_file() for parent in path.parents):
            path.parent.mkdir(parents=True, exist_ok=True)
            planted[path] = rng.choice([b'{"accuracy": 1}\n', b"my own work\n", rng.randbytes(40)])
            path.write_bytes(planted[path])
    return planted


@pytest.mark.xdist_group("ownership")
@pytest.mark.parametrize(
    "name",
    [pytest.param(each, marks=pytest.mark.slow if each == "train" else pytest.mark.exhaustive) for each in COMMANDS],
)
def test_no_command_changes_a_file_of_the_users_under_any_name_that_distcl_uses(finished, name):
    rng = random.Random(name + os.environ.get("DISTCL_TEST_SEED", ""))
    written = {str(path.relative_to(out)) for out in finished.glob("*/out") for path in contents(out)}
    names = sorted({each for each in written if "distcl-written" not in each} | set(OTHER_NAMES))
    assert {"table.tex", "failure.json", "journal.log", "logged.json", "driver.lock"} <= set(names)
    for earlier in (None, name, rng.choice(list(COMMANDS))):
        shutil.rmtree(work := finished / "work", ignore_errors=True)
        shutil.copytree(finished / earlier, work) if earlier else work.mkdir()
        with chdir(work):
            mine = plant(rng.sample(names, len(names)), rng)
            for overwrite in ([], ["--overwrite"]):
                finish_despite(mine, [*COMMANDS[name], "--out", "out", *overwrite], name == "diverging train")
            cli("status", "out")
            assert {path: path.read_bytes() for path in mine} == mine


def finish_despite(mine, command, fails):
    """Moves away just what each refusal names, so that the command at last runs among all the user's other files."""
    while True:
        outcome = cli(*command)
        assert {path: path.read_bytes() for path in mine} == mine, outcome.err
        if outcome.status == fails or "add --overwrite" in outcome.err:
            return
        needed = re.search(
            r"needs the name (\S+) in (\S+), |(\S+) has a (\w+) folder|(\S+) in (\S+) is dam",
            outcome.err.partition("Error:")[2],
        )
        assert needed, outcome.err
        one, other = filter(None, needed.groups())
        named = Path(one, other) if needed[3] else Path(other, one)
        moved = [path for path in mine if path.is_relative_to(named)]
        assert moved, outcome.err
        shutil.rmtree(named) if named.is_dir() else named.unlink()
        for path in moved:
            del mine[path]


def test_retrying_a_run_that_diverged_leaves_the_users_table_and_logs():
    mine = plant(["table.tex", "tensorboard/events.out.tfevents.1700000000.laptop"], random.Random(0))
    assert cli(*COMMANDS["diverging train"], "--out", "out").status == 1
    assert len(train_json(*BRIEF, out="out")["matrix"]) == 2
    assert {path: path.read_bytes() for path in mine} == mine


def test_a_table_that_the_user_has_edited_is_theirs():
    command = ["compare", *TINY, "--methods", "finetune", "--seeds", 1, "--out", "out"]
    assert cli(*command).status == cli(*command).status == 0
    Path("out/table.tex").write_text(edited := Path("out/table.tex").read_text().replace("finetune", "Fine-tuning"))
    assert "table.tex" in cli(*command, "--overwrite").err
    train_json(*BRIEF, "--overwrite", out="out")
    assert (Path("out/table.tex").read_text(), Path("out/table.md").exists()) == (edited, False)


def test_the_users_own_run_inside_a_comparison_stays_whatever_its_name():
    command = ["compare", *TINY, "--methods", "finetune", "--seeds", 1, "--out", "out"]
    assert cli(*command).status == 0
    mine = train_json(*BRIEF, out="out/finetune/seed-7")
    assert cli(*command, "--overwrite").status == 0
    assert cli("status", "out/finetune/seed-7", "--json").json == mine


def test_report_and_export_replace_no_file_that_the_user_did_not_name():
    shutil.copytree(ROOT / "tests/stored/format-4/study", "study")
    for command, path in (
        (["report", "study"], Path("study/report.html")),
        (["export", "study", "--top", 2, "-o", "best.yaml"], Path("best-2.yaml")),
    ):
        assert cli(*command).status == cli(*command).status == 0
        path.write_bytes(edited := path.read_bytes().replace(b"study", b"search", 1))
        assert (cli(*command).status, path.read_bytes()) == (2, edited)


@pytest.mark.parametrize("kind", ["run", "study"])
@pytest.mark.parametrize("version", range(1, 5))
def test_overwriting_a_folder_from_before_the_record_tells_its_files_from_the_users(version, kind):
    shutil.copytree(ROOT / f"tests/stored/format-{version}" / kind, "out")
    mine = plant(
        ["table.tex", "logged.json", "tensorboard/events.out.tfevents.7", "states/a.safetensors"], random.Random(0)
    )
    train_json(*BRIEF, "--overwrite", out="out")
    train_json(*BRIEF, out="fresh")
    ours = {path.relative_to("out") for path in contents("out").keys() - mine.keys()}
    assert ours == {path.relative_to("fresh") for path in contents("fresh")}
    assert {path: path.read_bytes() for path in mine} == mine


def test_a_comparison_from_before_the_record_resumes():
    command = ["compare", *TINY, "--methods", "finetune", "--out", "out", "--json", "--seeds"]
    assert cli(*command, 1).status == 0
    for record in list(Path("out").rglob("distcl-written")):
        shutil.rmtree(record)
    assert cli(*command, 2).json["methods"][0]["seeds"] == [0, 1]


def test_what_a_killed_writer_left_is_removed():
    train_json(*BRIEF, out="out")
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt), mock.patch.object(Path, "unlink"):
        assert cli("train", "--out", "out").status == 130
    assert list(Path("out").rglob("*.distcl-partial"))
    assert (cli("train", "--out", "out").status, list(Path("out").rglob("*.distcl-partial"))) == (0, [])


def test_a_file_that_appears_after_the_folder_was_claimed_is_neither_replaced_nor_deleted():
    folder = Folder("out")
    folder.write("usage.json", b"ours")
    Path("out/result.json").write_text("mine")
    with pytest.raises(InputError, match=r"needs the name result\.json in out"):
        folder.write("result.json", b"ours")
    folder.write("usage.json", b"ours again")
    folder.delete("result.json")
    assert (folder.read("result.json"), folder.read("usage.json")) == (b"mine", b"ours again")
