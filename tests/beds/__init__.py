"""Real cluster software on this machine. Each bed has a network of its own, with no route out."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from helpers import DISTCL, ROOT, needs, run, wait_until
from testbed import ENVIRONMENT, SITECUSTOMIZE

BEDS = Path(__file__).parent
PATH = os.pathsep.join(
    [ENVIRONMENT["PATH"], "/usr/sbin", *(str(ROOT / ".beds" / name / "bin") for name in ("aws", "kubernetes"))]
)
NAMESPACES = ["--net", "--mount", "--pid", "--uts"]


def needs_programs(*names):
    return needs(all(shutil.which(name, path=PATH) for name in names), ", ".join(names))


class Bed:
    """Runs commands as the user's laptop, or a login node, would."""

    def __init__(self, folder, process, environment):
        self.folder, self.environment = folder, environment
        self._enter = ["nsenter", f"--target={psutil.Process(process.pid).children()[0].pid}", *NAMESPACES]

    @property
    def prefix(self):
        return [*self._enter, "env", f"--chdir={os.getcwd()}"]

    def distcl(self, *arguments, variables=None, **options):
        return run(*arguments, prefix=self.prefix, env=self.environment | (variables or {}), timeout=600, **options)

    def spawn(self, log, *arguments):
        """Starts distcl, with its progress going to the file `log` and its result to a pipe."""
        with open(log, "w") as stream:
            command = [*self.prefix, *DISTCL, *map(str, arguments)]
            return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=stream, text=True)

    def output(self, *command, **options):
        return subprocess.check_output([*self.prefix, *map(str, command)], env=self.environment, text=True, **options)


@contextmanager
def running_bed(folder, script, **variables):
    """`script` starts the servers, and makes the file `ready` in the folder. All its processes end with the bed."""
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes the clouds' metadata addresses
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("RAY_AUTH")}
    environment |= {"PATH": PATH, "HOME": str(home), "BED": str(folder), "LANG": "C.UTF-8", "HF_HUB_OFFLINE": "1"}
    environment |= {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT), **variables}
    command = ["unshare", *NAMESPACES, "--mount-proc", "--fork", "--kill-child", "bash", str(BEDS / script)]
    with (folder / "bed.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        wait_until(lambda: (folder / "ready").exists() or process.poll() is not None, script)
        assert process.poll() is None, (folder / "bed.log").read_text()
        yield Bed(folder, process, environment)
    finally:
        process.kill()
        process.wait()
