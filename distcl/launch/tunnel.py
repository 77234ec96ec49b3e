"""An SSH tunnel to the Jobs API on a launcher's head."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil

from distcl.errors import InputError
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.lifecycle import require_launcher
from distcl.launch.tools import tool_environment

TUNNEL_SECONDS = 90


class Tunnel:
    def __init__(self, file: ClusterFile) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.file = file
        self.command = ["ray", "dashboard", os.path.abspath(file.path), "--port", str(self.port)]
        self._process: subprocess.Popen[bytes] | None = None

    def keep_open(self) -> None:
        """Opens it at first, and again if it has broken, as after a laptop's sleep."""
        if self._process is not None and self._process.poll() is None:
            return
        require_launcher(self.file)
        with tempfile.TemporaryFile("w+") as log:
            self._process = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=tool_environment()
            )
            deadline = time.monotonic() + TUNNEL_SECONDS
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
                    return
                time.sleep(0.2)
            self.close()
            log.seek(0)
            cause = log.read().strip().rpartition("\n")[2]
        raise InputError(f"Cannot reach the head of {self.file.name}. Has `distcl cluster up` run? ({cause})")

    def close(self) -> None:
        if self._process is not None and self._process.poll() is None:
            launcher = psutil.Process(self._process.pid)
            for process in [launcher, *launcher.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
