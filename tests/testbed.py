"""Ray nodes in network namespaces of their own, and an S3 server, on a bridge with no route out.

Each node has its own address, host name, processes, home and cache. This needs tests/isolated.
"""

import os
import socket
import subprocess
import sys
import sysconfig
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import pytest

from helpers import wait_until

OUTSIDE = "10.77.0.1"
NODES = {"head": "10.77.0.2", "left": "10.77.0.3", "right": "10.77.0.4"}
JOBS_URL = f"http://{NODES['head']}:8265"
S3_PORT = 9000
TOKEN = "a-token-for-tests"
ENVIRONMENT = {
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": TOKEN,
    "RAY_worker_niceness": "0",
}
# Ray finds a node's address by aiming a socket at a public one. A node is told it, or looks up its own name.
SITECUSTOMIZE = """
import os, socket, ray._private.services as services
own = os.environ.get("TESTBED_ADDRESS")
services.node_ip_address_from_perspective = lambda address=None: own or socket.gethostbyname(socket.gethostname())
"""
PREPARE_NODE = """
hostname "$0"
mount -t tmpfs none /run/node
sed "s/.* $0$/127.0.1.1 $0/" {folder}/hosts > /run/node/hosts  # as Debian and Ubuntu have it
mount --bind /run/node/hosts /etc/hosts
echo {{}} > /run/node/ray_bootstrap_config.yaml  # without it, Ray probes the clouds' metadata addresses
exec "$@"
"""


def answers(host, port):
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def end_with_descendants(pid):
    root = psutil.Process(pid)
    for process in [*root.children(recursive=True), root]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def quiet_home(folder):
    """The environment for a Ray on loopback that contacts no other host."""
    Path(folder).mkdir()
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | ENVIRONMENT | {"HOME": str(folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class Testbed:
    __test__ = False

    def __init__(self, folder):
        assert os.environ.get("DISTCL_ISOLATED")
        self.folder, self.nodes = folder, {}
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        hosts = {"localhost": "127.0.0.1", "outside": OUTSIDE, **NODES}
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.items()))
        os.makedirs("/run/node", exist_ok=True)
        for command in ("link add bridge0 type bridge", f"addr add {OUTSIDE}/24 dev bridge0", "link set bridge0 up"):
            ip(command)
        self.s3 = self._spawn("s3", [sys.executable, "-m", "moto.server", "-H", OUTSIDE, "-p", str(S3_PORT)], {})
        wait_until(lambda: answers(OUTSIDE, S3_PORT), "the S3 server")
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
        boto3.client("s3", endpoint_url=f"http://{OUTSIDE}:{S3_PORT}", **keys).create_bucket(Bucket="results")

    def uri(self, name):
        return f"s3://results/{name}?scheme=http&endpoint_override={OUTSIDE}:{S3_PORT}&region=us-east-1"

    def start_cluster(self):
        self._start_node("head", "--head --port=6379 --dashboard-host=0.0.0.0")
        wait_until(lambda: answers(NODES["head"], 6379), "the head")
        for name in ("left", "right"):
            self._start_node(name, f"--address={NODES['head']}:6379")
        for name in NODES:
            wait_until(lambda name=name: "Ray runtime started" in (self.folder / f"{name}.log").read_text(), name)
        wait_until(lambda: answers(NODES["head"], 52365), "the job agent")

    def _start_node(self, name, options):
        address = NODES[name]
        for command in (
            f"netns add {name}",
            f"link add to-{name} type veth peer name eth0 netns {name}",
            f"link set to-{name} master bridge0 up",
            f"-n {name} addr add {address}/24 dev eth0",
            f"-n {name} link set eth0 up",
            f"-n {name} link set lo up",
        ):
            ip(command)
        enter = f"nsenter --net=/run/netns/{name} unshare --uts --pid --mount-proc --fork --kill-child".split()
        start = f"ray start --block --num-cpus=1 --num-gpus=0 --object-store-memory=200000000 {options}".split()
        command = [*enter, "bash", "-ec", PREPARE_NODE.format(folder=self.folder), name, *start]
        own = dict.fromkeys(("HOME", "RAY_TMPDIR", "DISTCL_CACHE"), "/run/node")
        own |= {"TESTBED_ADDRESS": address, "PYTHONPATH": str(self.folder), "PYTHONUNBUFFERED": "1"}
        own |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}
        self.nodes[name] = self._spawn(name, [*command, f"--node-ip-address={address}"], own)

    def _spawn(self, name, command, variables):
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | ENVIRONMENT | variables)

    def lose(self, name):
        """As a spot machine goes: the link first, so that no peer is told."""
        ip(f"link del to-{name}")
        node = self.nodes.pop(name)
        node.kill()
        node.wait()
        ip(f"netns del {name}")

    def lose_cluster(self):
        for name in list(self.nodes):
            self.lose(name)

    def close(self):
        self.lose_cluster()
        self.s3.kill()
        self.s3.wait()
        ip("link del bridge0")


@contextmanager
def running_testbed(folder):
    """The bridge and the S3 server, with their credentials in this process's environment. No node has started yet."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with closing(Testbed(folder)) as testbed:
            yield testbed
