import csv
import html
import io
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from distcl.report.comparison import ComparisonResult, MethodResult, summarise
from distcl.report.comparison_tables import as_csv, as_latex, as_markdown
from distcl.scheduling.executor import InProcessExecutor
from distcl.workflows.session import Session
from helpers import SMOKE, cli, needs, needs_isolation, search, write_class_folders

AWKWARD = ["<script>", "=1+1", "[red]", "a_b&c"]
GRID = {"method.alpha": [0.5, 2], "method.r0": [0.1, 1]}


def page_of(folder):
    assert cli("report", folder).status == 0
    return Path(folder, "report.html").read_text()


def headings(page):
    return re.findall(r"<h2>(.*?)</h2>", page)


def command_in(page):
    return shlex.split(html.unescape(re.search(r"<pre>distcl (.*?)</pre>", page)[1]))


def test_a_studys_page_has_every_section_and_counts_what_was_saved():
    study = search(GRID, budget=6)
    pruned = [trial.state for trial in study.trials].count("pruned")
    page = page_of("study")
    assert [heading for heading in headings(page) if heading != "What made the gain"] == [
        *(
            "Verdict",
            "Score against training",
            "Leaderboard",
            "Parameter importance",
            "The effect of each parameter",
            "Accuracy and forgetting over tasks",
        ),
        *("Accuracy matrix", "Exemplars", "Compute", "Reproduce"),
    ]
    assert f"Saved by sharing</dt><dd>{len(study.trials) - 1}<" in page
    assert pruned and f"Saved by pruning</dt><dd>{pruned}<" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="(.*?)"', page))
    assert command_in(page)[-2:] == ["6", "--no-verdict"]
    assert "too few complete trials to tell" in page
    assert "share of variance" not in page


def test_the_command_on_a_runs_page_reproduces_it():
    first = cli("train", *SMOKE, "--method", "dkt", "--seed", 5, "--set", "scenario.order=[3,1,4,0]", "--json").json
    assert cli(*command_in(page_of(first["out"])), "--out", "again", "--json").json["state"] == first["state"]


def test_a_comparisons_page_has_its_figures_and_its_command(monkeypatch):
    monkeypatch.setattr(Session, "_choose_executor", lambda *arguments: InProcessExecutor(use_gpu=False))
    result = cli("compare", *SMOKE, "--methods", "finetune,er", "--seeds", 1, "--out", "table", "--json").json
    page = page_of("table")
    assert {"Leaderboard", "Accuracy matrix", "Exemplars"} <= set(headings(page))
    for each in result["methods"]:
        assert f"<td>{each['method']}</td><td>{each['metrics']['final_accuracy']['mean']:.2f}</td>" in page
    assert cli(*command_in(page), "--out", "table", "--json").json == result


def test_awkward_class_names_stay_text():
    photos = write_class_folders("photos", dict.fromkeys(AWKWARD, 10))
    options = ["--preset", "smoke", "--method", "joint", "--set", "train.min_steps=30"]
    assert cli("train", photos, *options, "--out", "run").status == 0
    page = page_of("run")
    assert "<script>" not in page
    assert all(f"<td>{html.escape(name)}</td>" in page for name in AWKWARD)
    labels = {row["label"] for row in csv.DictReader(io.StringIO(cli("predict", "run", photos, "--csv").out))}
    assert labels == {"<script>", "'=1+1", "[red]", "a_b&c"}
    assert {line.split()[1] for line in cli("predict", "run", photos).out.splitlines()[2:]} == set(AWKWARD)


def test_awkward_names_stay_text_in_a_comparisons_tables():
    methods = [MethodResult(name, [], [], summarise([]), None, None, None, []) for name in AWKWARD]
    comparison = ComparisonResult("", methods)
    latex = [line.split(" & ")[0] for line in as_latex(comparison).splitlines()[4:8]]
    assert latex == [r"\textless{}script\textgreater{}", "=1+1", "{[}red{]}", r"a\_b\&c"]
    assert r"| \<script\> |" in as_markdown(comparison)
    assert "\n'=1+1," in as_csv(comparison)


@needs_isolation
@pytest.mark.slow
@needs(shutil.which("chromium"), "Chromium")
def test_chromium_opens_the_page_without_a_console_message():
    search(GRID)
    page_of("study")
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    options = [*quiet.split(), "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += ["--user-data-dir=profile", "--enable-logging=stderr", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    address = Path("study", "report.html").absolute().as_uri()
    done = subprocess.run(["chromium", *options, "--dump-dom", address], capture_output=True, text=True, timeout=120)
    assert "Leaderboard" in done.stdout
    assert "CONSOLE" not in done.stderr


def test_control_characters_in_a_parameter_do_not_reach_a_csv():
    Path("mine.py").write_text(
        "import distcl\nclass Options(distcl.MethodSettings):\n  tag: str = ''\n"
        "class Mine(distcl.Method):\n  Options = Options"
    )
    search({"method.tag": ["\x1b[2Jgone", "=1\x07"]}, method="mine.py", first_tasks=1)
    rows = list(csv.DictReader(io.StringIO(cli("export", "study", "--csv").out)))
    assert sorted(row["method.tag"] for row in rows) == [r"'=1\x07", r"\x1b[2Jgone"]
