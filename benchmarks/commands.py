"""Times commands as a user runs them, in turns, since a shared machine's speed drifts."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent


def timed(command: Sequence[object], folder: str, checkout: Path = ROOT) -> tuple[float, str]:
    """The seconds that Python takes with these arguments in `folder`, and what it prints."""
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - started, done.stdout.decode()


def distcl(arguments: Sequence[object], folder: str, checkout: Path = ROOT) -> tuple[float, dict]:
    seconds, output = timed(["-m", "distcl", *arguments, "--json"], folder, checkout)
    return seconds, json.loads(output)


def speed_up(slow: Sequence[float], fast: Sequence[float]) -> str:
    """The median and the range of the rounds' ratios."""
    ratios = sorted(one / other for one, other in zip(slow, fast, strict=True))
    return f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
