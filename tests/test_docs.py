import dataclasses
import html
import inspect
import logging
import re
import shlex
import typing

import pytest
import typer.main
import yaml
from mkdocs.commands.build import build
from mkdocs.config import load_config

import distcl
from distcl.cli.app import app
from distcl.config.validation import fields_by_key
from distcl.plugins.registry import BUILT_IN
from distcl.store.formats import FORMAT
from helpers import ROOT, resolved

PAGES = sorted((ROOT / "docs").rglob("*.md"))
CLI = typer.main.get_command(app)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Strict, so any warning fails the build: a broken link or anchor, or a page that the navigation omits."""
    folder = tmp_path_factory.mktemp("site")
    assert logging.getLogger("mkdocs").isEnabledFor(logging.WARNING)
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder), strict=True))
    return folder


def sections(page):
    """For each second-level heading, the rows of its tables by their first cell."""
    found = {}
    for section in page.read_text().split("<h2")[1:]:
        rows = [re.findall(r"<td>(.*?)</td>", row, re.DOTALL) for row in section.split("<tr>")]
        texts = [[html.unescape(re.sub("<.*?>", "", cell)).replace("\xa0", " ") for cell in row] for row in rows if row]
        found[re.search(">(.*?)</h2>", section)[1]] = {first: rest for first, *rest in texts}
    return found


def test_the_written_pages_have_under_14000_words():
    assert sum(len(page.read_text().split()) for page in PAGES) < 14_000


def test_the_site_loads_nothing_from_another_host(site):
    pages = list(site.glob("*.html"))
    assert len(pages) > len(PAGES)
    for page in pages:
        assert re.findall(r'<(?:script|link|img)[^>]*"(?:https?:)?//[^>]*', page.read_text()) == [], page.name


def test_the_reference_has_every_setting_of_every_method(site):
    found = sections(site / "settings.html")
    for method in BUILT_IN:
        listed = found["All methods"] | found["The baselines' network"] | found.get(method, {})
        for key, field in fields_by_key(type(resolved(method).settings)).items():
            assert listed[key][-1] == " ".join(field.description.replace("`", "").split()), (method, key)
    assert found["All methods"]["train.batch_size"][:2] == ["32", "≥ 2, ≤ 65,536"]


def test_the_reference_has_every_option_of_every_command(site):
    found = sections(site / "commands.html")
    commands = CLI.commands | {f"cluster {name}": each for name, each in CLI.commands["cluster"].commands.items()}
    del commands["cluster"]
    assert set(found) == {f"distcl {name}" for name in commands}
    for name, command in commands.items():
        assert len(found[f"distcl {name}"]) == len(command.params), name
    assert found["distcl tune"]["--sampler NAME"] == ["grid", "grid, tpe or random."]


def test_the_reference_has_every_public_name_with_its_arguments_or_fields(site):
    found = sections(site / "python.html")
    for name in distcl.__all__:
        public, expected = getattr(distcl, name), set()
        if dataclasses.is_dataclass(public):
            expected = {field.name for field in dataclasses.fields(public)}
        for each in inspect.signature(public).parameters.values() if inspect.isfunction(public) else []:
            is_group = each.kind == each.VAR_KEYWORD
            expected |= set(typing.get_args(each.annotation)[0].__annotations__) if is_group else {each.name}
        assert expected <= set(found[name]), name
    assert {"budget", "workers", "settings"} <= set(found["tune"])
    assert found["Verdict"]["shown"][-1] == "Whether the whole interval is above 0."


def test_the_commands_in_the_examples_exist_and_take_those_options():
    text = "".join(page.read_text() for page in (ROOT / "README.md", *PAGES))
    examples = re.findall(r"^    distcl (.*)", text, re.MULTILINE)
    assert len(examples) > 40
    for example in examples:
        command, words = CLI, shlex.split(example, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(example, words)


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_work_in_the_repository(name):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / name).read_text()):
        path = ROOT / (target or name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_version_names_the_stored_format_and_is_the_one_that_is_cited():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert citation["version"] == distcl.__version__
    assert int(distcl.__version__.split(".")[1]) == FORMAT
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == distcl.__version__
    assert citation["authors"][0]["name"] in (ROOT / "LICENSE").read_text()
