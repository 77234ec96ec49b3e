"""Run this file to write docs/settings.md anew from the settings' own descriptions."""

import json
import re
from pathlib import Path

import pytest

from distcl.config.validation import fields_by_key
from distcl.methods.er import Er, ErSettings
from distcl.plugins.registry import BUILT_IN
from helpers import ROOT, resolved

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTRODUCTION = """# Settings

Give these with `--set KEY=VALUE` or in a `--config` file, nested or as dotted keys. An unknown or repeated key is
an error. Files are UTF-8 or UTF-16 YAML of up to 256 kB. Numbers may be quoted or written as `1e-3`. Relative
paths start from the working directory. The defaults below are what a [preset](methods.md#presets) starts from;
`--dry-run` prints the result. Some values have [upper limits](faults.md#limits).
"""
DESCRIBED = ("lvt", "dkt", "dytox", "er", "er-ace", "finetune", "joint")


def extends_er(method):
    return resolved(method).method.__bases__ == (Er,)


def settings_page():
    lines, seen = [INTRODUCTION], set()
    for title, method, prefixes in [
        (
            "All methods",
            "finetune",
            ("dataset", "data", "layout", "preset", "seed", "method.", "scenario", "memory", "train", "images", "aug"),
        ),
        ("The baselines' network", "finetune", ("model.",)),
        *((name, name, ("method.", "model.")) for name in ("lvt", "dkt", "dytox")),
        ("er and er-ace, and also gss, hal, ert and rm", "er", ("method.",)),
        *((name, name, ("method.",)) for name in BUILT_IN if name not in DESCRIBED),
    ]:
        inherited = {"method.name", *(f"method.{name}" for name in ErSettings.model_fields if extends_er(method))}
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in fields_by_key(type(resolved(method).settings)).items():
            if key.startswith(prefixes) and (key not in seen or key not in inherited):
                assert field.description, key
                default = "" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
                lines.append(f"| `{key}` | {default} | {' '.join(field.description.split())} |")
                seen.add(key)
        lines.append("")
    return "\n".join(lines)


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


if __name__ == "__main__":
    Path(ROOT, "docs/settings.md").write_text(settings_page())
