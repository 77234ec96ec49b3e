"""Absurd input is refused at once. The cases run in a process whose memory and time are capped."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from distcl.plugins.registry import BUILT_IN
from helpers import ROOT, SMOKE, needs, resolved, train_json

CAPPED = """
import json, resource, sys
import psutil
from helpers import SMOKE, cli
from work_done import calls_made
cli("train", *SMOKE, "--dry-run", "--no-estimate")  # the imports
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (200, 200))  # ends a case that hangs
for arguments in json.load(sys.stdin):
    outcome, calls = calls_made(cli, *arguments)
    print(json.dumps([*outcome, calls]), flush=True)
"""
MOST_CALLS = 5_000_000
"""An ordinary plan makes less than a tenth of these."""
pytestmark = needs(sys.platform == "linux", "Linux")


def capped(commands):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT / 'tests')!r}){CAPPED}"],
        input=json.dumps([list(map(str, each)) for each in commands]),
        capture_output=True,
        text=True,
    )
    outcomes = list(map(json.loads, done.stdout.splitlines()))
    assert done.returncode == 0, f"{commands[len(outcomes)]} {done.stderr}"
    return outcomes


def train(method, *assignments):
    return ["train", *SMOKE, "--method", method, *(word for each in assignments for word in ("--set", each))]


def test_each_limit_is_stated_at_once():
    levels = [f"&a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 10)}]" for n in range(10)]
    bomb = f"[{', '.join(levels)}]"
    files = {
        "key.yaml": f"? {bomb}\n: 1",
        "inner-key.yaml": f"train:\n  ? {bomb}\n  : 1",
        "value.yaml": f"train.lr: [{bomb},1, 2]",
        "text.yaml": f"train.lr: [&a {'x' * 100_000}, {', '.join(['*a'] * 30_000)}]",
        "merged.yaml": "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
    }
    for name, text in files.items():
        Path(name).write_text(text)
    cases = [
        (train("er", "model.width=1000000"), "less than or equal to 16384"),
        (train("er", "model.blocks=[1000000]"), "less than or equal to 200"),
        (train("er", "model.width=16384"), "the limit is 1,000,000,000"),
        (train("lvt", "images.size=1024", "model.grid=1024"), "the limit is 1,000,000,000"),
        (train("dkt", "model.depth=1000000"), "less than or equal to 200"),
        (train("er", f"train.lr={{? {bomb} : 1}}"), "a key must be a name"),
        (["train", "--config", "key.yaml"], "key.yaml, line 1: a key must be a name"),
        (["train", "--config", "inner-key.yaml"], "line 2: a key must be a name"),
        (["train", "--config", "value.yaml"], "The limit is 100,000 values"),
        (["train", "--config", "text.yaml"], "10,000,000 characters"),
        (["tune", *SMOKE, "--space", "key.yaml"], "a key must be a name"),
        (["reproduce", "key.yaml"], "a key must be a name"),
        (["cluster", "check", "merged.yaml"], "The limit is 100,000 values"),
    ]
    for (command, words), (status, _, message, calls) in zip(cases, capped([each for each, _ in cases]), strict=True):
        assert (status, words in message, calls < MOST_CALLS) == (2, True, True), (command, message, calls)


def test_a_huge_memory_holds_every_image_and_takes_no_more_room():
    huge, enough = (train_json("--method", "derpp", "--set", f"memory.size={size}", out=size) for size in (10**12, 120))
    assert (len(huge["exemplars"]), huge["matrix"]) == (120, enough["matrix"])


@pytest.mark.parametrize(
    "digits", [pytest.param(n, marks=pytest.mark.slow if n == 12 else pytest.mark.exhaustive) for n in (12, 19, 400)]
)
def test_no_huge_number_in_any_setting_crashes_or_stalls_a_plan(digits):
    commands, seen = [], set()
    for method in BUILT_IN:
        config = resolved(method)
        for key, value in config.values.items():
            owner = key.startswith("model.") and config.method.Network
            owner = owner or (key.startswith(("method.", "memory.")) and method)
            if not isinstance(value, str | bool) and key != "model.weights" and (owner, key) not in seen:
                seen.add((owner, key))
                commands.append([*train(method, f"{key}={10**digits}"), "--dry-run", "--no-estimate"])
    for command, (status, _, message, calls) in zip(commands, capped(commands), strict=True):
        assert status in (0, 2) and calls < MOST_CALLS, f"{command} {message} {calls}"
