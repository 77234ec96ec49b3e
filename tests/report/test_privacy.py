"""A report can be sent to a colleague."""

import json
from pathlib import Path

from helpers import QUICK, cli, search, write_class_folders, write_method


def page(folder, *options):
    assert cli("report", folder, "-o", "page.html", *options).status == 0
    return Path("page.html").read_text()


def test_it_holds_no_own_photo_and_no_path_unless_asked():
    photos, method = write_class_folders("Dr O'Brien/secret/scans", {"a": 5, "b": 5}), write_method(base="Er")
    assert cli("train", photos, *QUICK, "--method", method, "--out", "run").status == 0
    more = write_class_folders(photos.with_name("more"), {"c": 5})
    assert cli("extend", "run", more, "--set", "train.min_steps=3", "--out", "more").status == 0
    for run in ("more", "run"):
        thumbnail = json.loads(Path(run, "gallery.json").read_text())["classes"][0]["png"]
        private = [thumbnail, "secret", Path.cwd().name]
        plain, full = page(run), page(run, "--photos", "--paths")
        assert [(each in plain, each in full) for each in private] == [(False, True)] * 3
    assert "distcl train scans --method mine.py" in plain


def test_a_failure_is_named_by_its_file_alone_and_a_public_data_sets_exemplars_are_shown():
    search({"train.lr": [0.1, 1]}, method=write_method("assert self.settings.train.lr < 1", base="Er"))
    text = page("study")
    assert ("mine.py, line 7" in text, Path.cwd().name in text, "<h2>Exemplars" in text) == (True, False, True)
