"""What the plan says of the work that is left, and of the disk."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from distcl.workflows.request import Request
from distcl.workflows.training import Train
from helpers import (
    SMOKE,
    cli,
    contents,
    in_process,
    interrupt_when,
    needs_isolation,
    search,
    write_class_folders,
)

SPACE = {"method.alpha": [0.5, 1, 2, 4], "method.beta": [0.1, 1]}
FIVE_TASKS = {"scenario.classes": 10, "scenario.tasks": 5, "images.size": 8}


def plan(*options):
    Path("space.yaml").write_text("".join(f"{key}: {values}\n" for key, values in SPACE.items()))
    sets = [word for each in FIVE_TASKS.items() for word in ("--set", "{}={}".format(*each))]
    arguments = ["--space", "space.yaml", "--out", "study", "--dry-run", "--no-estimate", "--json"]
    return cli("tune", *SMOKE, *sets, *arguments, *options).json["plan"]


@pytest.mark.parametrize("options, flags, stop", [({}, [], 7), ({"budget": 15}, ["--budget", 15], 6)])
def test_a_resumed_plan_counts_only_what_is_left_and_writes_nothing(options, flags, stop):
    whole = plan(*flags)["task_trainings"]
    with pytest.raises(KeyboardInterrupt):
        search(SPACE, settings=FIVE_TASKS, watch=interrupt_when(lambda planner: planner.usage.tasks == stop), **options)
    before = contents("study")
    assert (plan(*flags)["task_trainings"], contents("study")) == (whole - stop, before)


def test_so_does_that_of_an_interrupted_verdict():
    space, options = {"method.alpha": [3, 4]}, {"verdict": True, "verdict_seeds": 2}
    with pytest.raises(KeyboardInterrupt):
        search(space, watch=interrupt_when(lambda planner: planner.usage.tasks == 5 + 4), **options)
    Path("space.yaml").write_text("method.alpha: [3, 4]")
    arguments = [
        "--space",
        "space.yaml",
        "--verdict-seeds",
        2,
        "--out",
        "study",
        "--dry-run",
        "--no-estimate",
        "--json",
    ]
    left = cli("tune", *SMOKE, *arguments).json["plan"]
    assert (left["task_trainings"], left["verdict_trainings"]) == (
        0,
        search(space, **options).verdict.tasks_trained - 4,
    )


def test_so_does_the_estimate_of_a_run():
    request = Request("digits", "er", "smoke", out="run")
    with pytest.raises(KeyboardInterrupt):
        Train(request).plan().run(in_process(request.compute, interrupt_when(lambda each: each.usage.tasks == 2)))
    assert Train(request).plan().loads()[0][1:] == (0, 1)


def test_the_disk_in_a_races_plan_is_a_little_above_its_peak():
    sizes, planned = [], plan("--budget", 15, "--concurrency", 1)["disk_bytes"]

    def measure(planner):
        sizes.append(sum(path.stat().st_size for path in Path("study").glob("states/*")))

    search(SPACE, settings=FIVE_TASKS, watch=measure, budget=15)
    assert max(sizes) < planned < 1.4 * max(sizes)


@contextmanager
def small_disk(kilobytes):
    os.mkdir("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "none", "disk"], check=True)
    try:
        yield Path("disk").resolve()
    finally:
        subprocess.run(["umount", "-l", "disk"], check=True)


@needs_isolation
def test_the_plan_warns_of_a_disk_that_is_too_small():
    arguments = ["tune", *SMOKE, "--budget=60", "--dry-run", "--no-estimate", "--out"]
    with small_disk(500):
        assert "The disk of disk/study has room for only 0.5 MB" in cli(*arguments, "disk/study").err
    assert "has room" not in cli(*arguments, "study").err


@needs_isolation
def test_a_full_disk_under_the_cache_is_named(monkeypatch):
    photos = write_class_folders("photos", {"a": 20, "b": 20})
    with small_disk(20) as disk:
        monkeypatch.setenv("DISTCL_CACHE", str(disk))
        outcome = cli("train", photos, "--preset", "smoke")
    assert outcome.status == 1
    assert outcome.err.startswith(f"Error: Cannot use the cache {disk}/") and "No space left" in outcome.err


@needs_isolation
def test_a_nearly_full_temporary_folder_is_named_before_ray_starts(monkeypatch):
    monkeypatch.setattr("distcl.cluster.runtime._embedded", lambda scratch: pytest.fail("Ray was started"))
    with small_disk(60):
        monkeypatch.setenv("TMPDIR", "disk")
        monkeypatch.setattr("distcl.cluster.runtime.LONGEST_TEMP", 200)
        outcome = cli("tune", *SMOKE)
    assert outcome.status == 1
    assert outcome.err.splitlines()[-1].startswith(f"Error: The temporary folder {Path('disk').resolve()} has 61 kB")
