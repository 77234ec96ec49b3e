"""Runs a bundle's command on the head node.

A job's log is one stream, so the command's result and exit status follow its progress, on a marked line.
No shell ever sees the user's arguments.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from distcl.cluster.ray_internals import bootstrap_config
from distcl.shipped import PACKAGE, RESULTS_ROOT, SHIPPED_METHODS

RESULT_MARK = "distcl-result "
# The pause lets the submitter read the end of the log. Workers go first, because ending the head ends this script.
TEAR_DOWN = 'sleep "${DISTCL_DOWN_DELAY:-30}"; ray down --yes --workers-only "$0"; ray down --yes "$0"'


def main() -> int:
    root = PACKAGE.parent
    job = json.loads((root / "job.json").read_text())
    environment = os.environ | {SHIPPED_METHODS: str(root / "methods")}
    environment |= {RESULTS_ROOT: job["results"]} if job["results"] else {}
    command = [sys.executable, "-m", "distcl", *job["arguments"]]
    process = subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True)
    # A stop signals the whole process group. The command gets time to wind up.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    output = process.communicate()[0]
    status = process.returncode if process.returncode >= 0 else 1
    print(f"\n{RESULT_MARK}{json.dumps({'status': status, 'output': output})}", flush=True)
    if job["tear_down"]:
        config = str(bootstrap_config(Path.home()))
        quiet = subprocess.DEVNULL
        subprocess.Popen(["sh", "-c", TEAR_DOWN, config], cwd="/", stdout=quiet, stderr=quiet, start_new_session=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
