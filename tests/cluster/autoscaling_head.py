"""A Ray head on loopback whose real autoscaler starts the nodes of Ray's fake provider. This needs tests/isolated."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager

from helpers import ROOT, wait_until
from testbed import end_with_descendants, quiet_home

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
CONFIG = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": 0.2,
    "upscaling_speed": 4,
    **{key: {} for key in ("auth", "docker", "file_mounts")},
    **{f"{stage}_commands": [] for stage in ("initialization", "setup", "head_setup", "worker_setup")},
    **{key: [] for key in ("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files")},
    "provider": {
        "type": "external",  # Ray's wheel lacks the file of defaults that the type fake_multinode reads
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_ID,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 4, "GPU": 1, "object_store_memory": 100_000_000},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 5,
        },
    },
}
# The nodes' GPUs are only numbers, and the tests are about where workers are placed.
TRUST_GPUS = "import distcl.scheduling.node_check as check; check.gpu_fault = lambda: None"


@contextmanager
def autoscaling_head(folder, dashboard=False):
    """Gives the environment in which a process can join it. Its file is `cluster.json` in the folder."""
    (folder / "cluster.json").write_text(json.dumps(CONFIG))
    with tempfile.TemporaryDirectory(dir="/run") as scratch, (folder / "head.log").open("w") as log:
        environment = quiet_home(folder / "home") | {"RAY_TMPDIR": scratch, "GLOO_SOCKET_IFNAME": "lo"}
        (folder / "home/sitecustomize.py").write_text(TRUST_GPUS)
        environment["PYTHONPATH"] = os.pathsep.join([str(folder / "home"), str(ROOT)])
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        fake |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID, "PYTHONUNBUFFERED": "1"}
        start = f"ray start --head --block --num-cpus=0 --include-dashboard={dashboard} --object-store-memory=100000000"
        head = subprocess.Popen(
            [*start.split(), f"--autoscaling-config={folder}/cluster.json"], env=environment | fake, stdout=log
        )
        try:
            wait_until(lambda: "Ray runtime started" in (folder / "head.log").read_text(), "the head")
            yield environment
        finally:
            end_with_descendants(head.pid)
            head.wait()
