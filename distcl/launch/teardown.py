"""Ends an AWS or GCP cluster from its own head, once a job with `--down` is over.

The job starts this before its command and holds its standard input open. It detaches from the job's processes,
so it survives the job being stopped or killed, and Ray itself crashing. Its messages go to the job's log.
`ray down` cannot serve here: it stops the container that it runs in before it ends any machine.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from distcl.cluster.ray_internals import autoscaler_process, bootstrap_config
from distcl.errors import DistclError
from distcl.launch.machines import end_machines, running_machines
from distcl.launch.ray_jobs import RayJobs

TEARDOWN_READY = "The cluster will end itself after this job."
JOBS_URL = "http://127.0.0.1:8265"
QUIET_LOOKS = 3
RETRY_SECONDS = 10


def main() -> None:
    if os.fork():
        return
    os.setsid()
    os.chdir("/")  # Ray deletes the job's folder
    gcs_address = os.environ["RAY_ADDRESS"]
    config = yaml.safe_load(bootstrap_config(Path.home()).read_bytes())
    try:
        running_machines(config)
    except DistclError as error:
        sys.exit(f"The head could not end its cluster after this job, so the job does not begin. {error}")
    print(TEARDOWN_READY, file=sys.stderr, flush=True)
    print(flush=True)  # the job waits for this line before it begins
    sys.stdout = sys.stderr
    sys.stdin.read()
    _wait_for_other_jobs()
    if autoscaler := autoscaler_process(gcs_address):
        with suppress(psutil.Error):
            autoscaler.kill()  # it would replace the workers
    _end_all(config)


def _wait_for_other_jobs() -> None:
    """The pause also lets a submitter read the end of its log. A Ray that does not answer has no jobs."""
    pause = float(os.environ.get("DISTCL_DOWN_DELAY", 30)) / QUIET_LOOKS
    jobs, quiet = RayJobs(JOBS_URL), 0
    while quiet < QUIET_LOOKS:
        time.sleep(pause)
        quiet += 1
        with suppress(DistclError):
            quiet = 0 if jobs.running() else quiet


def _end_all(config: dict[str, Any]) -> None:
    """The head goes last, because this ends with it."""
    while True:
        time.sleep(RETRY_SECONDS)  # also at first, since a machine that was just requested may not be listed yet
        try:
            machines = running_machines(config)
            end_machines(config, [machine for machine in machines if not machine.is_head] or machines)
        except DistclError as error:
            with suppress(OSError):  # a full disk must not keep the machines running
                print(f"Failed to end the cluster, and will try again. {error}", flush=True)


if __name__ == "__main__":
    main()
