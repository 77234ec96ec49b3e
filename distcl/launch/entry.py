"""Runs a bundle's command on the head node.

A job's log is one stream, so the command's result and exit status follow its progress, on a marked line.
No shell ever sees the user's arguments.
"""

import json
import os
import signal
import subprocess
import sys

from distcl.config.shipped import PACKAGE, RESULTS_ROOT, SHIPPED_METHODS, WAIT_MINUTES
from distcl.launch.bundle import RESULT_MARK


def main() -> int:
    root = PACKAGE.parent
    job = json.loads((root / "job.json").read_text())
    if job["tear_down"]:
        # It acts when its input closes, which is when this process ends, in whatever way.
        command = [sys.executable, "-m", "distcl.launch.teardown"]
        teardown = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not (teardown.stdout and teardown.stdout.readline()):
            return 1
    environment = os.environ | {SHIPPED_METHODS: str(root / "methods")}
    given = {RESULTS_ROOT: job["results"], WAIT_MINUTES: job["wait_minutes"]}
    environment |= {name: str(value) for name, value in given.items() if value}
    command = [sys.executable, "-m", "distcl", *job["arguments"]]
    process = subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True)
    # A stop signals the whole process group. The command gets time to wind up.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    output = process.communicate()[0]
    status = process.returncode if process.returncode >= 0 else 1
    print(f"\n{RESULT_MARK}{json.dumps({'status': status, 'output': output})}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
