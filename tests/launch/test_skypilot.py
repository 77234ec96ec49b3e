"""The shipped SkyPilot task, read by SkyPilot's own parser."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import typer.main
import yaml

from distcl.cli.app import app
from helpers import ROOT, needs, needs_isolation

TASK, PYTHON = ROOT / "clusters/skypilot.yaml", ROOT / ".beds/skypilot/bin/python"
PARSE = """
import json, sys, sky, yaml
task = sky.Task.from_yaml_config(yaml.safe_load(open(sys.argv[1])), env_overrides=json.loads(sys.argv[2]))
(resources,) = task.resources
print(json.dumps([resources.accelerators, resources.autostop_config.down, task.envs["RESULTS"]]))
"""


@pytest.mark.slow
@needs_isolation
@needs(PYTHON.exists(), "SkyPilot, from tests/beds/install")
def test_skypilot_reads_it_and_insists_on_a_place_for_the_results(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
    given, missing = (
        subprocess.run([PYTHON, "-c", PARSE, TASK, json.dumps(each)], env=env, capture_output=True, text=True)
        for each in ([["RESULTS", "s3://mine/lvt"]], [])
    )
    assert json.loads(given.stdout.splitlines()[-1]) == [{"L4": 1}, True, "s3://mine/lvt"], given.stderr
    assert missing.returncode and "'RESULTS' is None" in missing.stderr


@pytest.mark.parametrize(("results", "status"), [("gs://mine/a b", 0), ("results", 2)])
def test_its_command_is_one_of_distcls_and_never_writes_to_the_machines_own_disk(results, status, tmp_path):
    task, program = yaml.safe_load(TASK.read_text()), Path("distcl-env/bin/distcl")
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    program.chmod(0o755)
    env = os.environ | task["envs"] | {"HOME": str(tmp_path), "RESULTS": results}
    done = subprocess.run(["bash", "-c", task["run"]], env=env, capture_output=True, text=True)
    assert done.returncode == status
    if status == 0:
        name, *words = done.stdout.splitlines()
        assert typer.main.get_command(app).commands[name].make_context(name, words).params["out"] == results
