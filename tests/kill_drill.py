"""Kills a search's driver or one of its workers at random moments, and checks that nothing is lost (Linux).

The tests run it with a few kills, as `python kill_drill.py KILLS`, and benchmarks/faults.py with many.
"""

import ctypes
import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

COMMON = (
    "tune digits --preset smoke --gpus-per-worker 0 --json --set scenario.classes=10 --set train.epochs=4 "
    "--set scenario.images_per_class=60 --set train.save_seconds=0"
)
SEARCHES = [
    "--trials 6 --verdict-seeds 2",
    "--trials 4 --workers 2 --no-verdict",
    "--space wide --budget 40 --no-verdict",
    "--budget 30 --verdict-seeds 2",
    "--method dkt --trials 5 --no-verdict",
    "--trials 8 --budget 24 --workers 2 --no-verdict",
    "--method derpp --sampler random --trials 4 --no-verdict",
]
WORKER_TITLES = ("ray::ImplicitFunc", "ray::RayTrainWorker")
PATIENCE_SECONDS = 600
KILLS_A_SEARCH = 4
"""Two are of workers. A third at the same point would rightly fail the trial."""


def launch(search: str, out: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "distcl", *COMMON.split(), *search.split(), "--out", str(out)]
    with out.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)


def outcome(driver: subprocess.Popen[str], out: Path) -> dict[str, object]:
    text = driver.communicate(timeout=PATIENCE_SECONDS)[0]
    assert driver.returncode == 0, out.with_suffix(".log").read_text()
    expect_no_process()
    study = json.loads(text)
    return {name: study[name] for name in ("trials", "best", "tasks_trained", "verdict")}


def living_descendants() -> list[psutil.Process]:
    living = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            living += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return living


def expect_no_process(seconds: float = 0) -> None:
    deadline = time.monotonic() + seconds
    while left := living_descendants():
        assert time.monotonic() < deadline, f"left behind: {left}"
        time.sleep(0.1)


def workers() -> list[psutil.Process]:
    found = []
    for process in living_descendants():
        with suppress(psutil.NoSuchProcess):
            found += [process] if " ".join(process.cmdline()).startswith(WORKER_TITLES) else []
    return found


def wait_for(trainings: int, driver: subprocess.Popen[str], out: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(list(out.glob("scores/*.json"))) < trainings or not workers():
        assert driver.poll() is None, "the search ended before its kill"
        assert time.monotonic() < deadline, "the search hangs"
        time.sleep(0.02)


def check_search(search: str, expected: dict[str, object], kills: int, rng: random.Random, out: Path) -> None:
    total = int(str(expected["tasks_trained"]))
    driver = launch(search, out)
    victims = ["worker", "driver"] * kills
    moments = sorted(rng.sample(range(0, total - 5, 2), kills))
    for moment, victim in zip(moments, rng.sample(victims[:kills], kills), strict=True):
        wait_for(moment, driver, out)
        time.sleep(rng.uniform(0, 0.3))
        if victim == "worker":
            wait_for(moment, driver, out)
            worker = rng.choice(workers())
            worker.send_signal(signal.SIGKILL)
            psutil.wait_procs([worker], timeout=10)
        else:
            driver.kill()
            driver.communicate()
            expect_no_process(seconds=10)
            driver = launch(search, out)
        print(f"  killed a {victim} after {moment} of {total} trainings", flush=True)
    assert outcome(driver, out) == expected, "the scores or the number of trainings differ"
    log = out.with_suffix(".log").read_text()
    assert not any(word in log for word in ("\x1b", "raylet", "Traceback", "damaged")), log


def drill(kills: int, seed: int = 0) -> None:
    """Takes the searches in turn, each from an empty folder."""
    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER: a killed driver's processes become ours to see
    rng, unbroken = random.Random(seed), {}
    for done, search in zip(range(0, kills, KILLS_A_SEARCH), itertools.cycle(SEARCHES)):
        print(search, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if search not in unbroken:
                unbroken[search] = outcome(launch(search, Path(folder, "unbroken")), Path(folder, "unbroken"))
            check_search(search, unbroken[search], min(KILLS_A_SEARCH, kills - done), rng, Path(folder, "broken"))
    print(f"{kills} kills: every search ended with its unbroken scores, and left no process.")


if __name__ == "__main__":
    drill(kills=int(sys.argv[1]))
