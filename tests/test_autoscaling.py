"""Ray's real autoscaler over its fake multi-node provider, with logical GPUs."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from distcl.cluster.capacity import nodes_allowed_by
from distcl.cluster.compute import Allocation, Compute, allocate
from distcl.errors import InputError
from helpers import needs_isolation, run
from testbed import end_with_descendants, quiet_home, wait_until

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
# Logs where and when each worker learns task 2, and stays there until `company` workers have arrived.
METHOD = """
import json, os, time, pathlib, ray
from distcl.methods.er import Er

class Placed(Er):
    def consolidate(self, task):
        if task.number == 2:
            folder, company = pathlib.Path({folder!r}), {company}
            place = [ray.get_runtime_context().get_node_id(), str(ray.get_gpu_ids()[0])]
            (folder / str(os.getpid())).write_text(json.dumps(place))
            deadline = time.monotonic() + 200
            while len(os.listdir(folder)) < company:
                assert time.monotonic() < deadline, "the others never came"
                time.sleep(0.2)
        super().consolidate(task)
"""
COUNT_NODES = "import ray; ray.init('auto', logging_level='ERROR'); print(sum(n['Alive'] for n in ray.nodes()))"


def test_how_many_jobs_fit():
    nodes = [{"CPU": 0}, {"CPU": 8, "GPU": 1}, {"CPU": 3, "GPU": 2}]
    asked = [(1, 1, 1), (2, 1, 1), (1, 1, 0.4), (1, 1, 0.25), (4, 1, 0), (1, 4, 0)]
    assert [Allocation(*each).jobs_that_fit(nodes) for each in asked] == [3, 1, 5, 7, 2, 2]
    assert allocate(Compute(address="auto"), nodes, single_job=False) == (1, 1, 1)
    with pytest.raises(InputError, match="at most 11 CPUs and 3 GPUs"):
        allocate(Compute(address="auto", workers=4), nodes, single_job=False)
    with pytest.raises(ValueError, match="two ranks on one GPU"):
        Compute(workers=2, gpus_per_worker=0.5)


def test_the_overall_node_limit_caps_each_types():
    assert [node.get("GPU", 0) for node in nodes_allowed_by(CONFIG)] == [0, 1, 1]


@pytest.fixture
def cluster(tmp_path):
    Path("cluster.json").write_text(json.dumps(CONFIG))
    with tempfile.TemporaryDirectory(dir="/run") as scratch, open("head.log", "w") as log:
        environment = quiet_home(tmp_path / "home") | {"RAY_TMPDIR": scratch, "GLOO_SOCKET_IFNAME": "lo"}
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        fake |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID, "PYTHONUNBUFFERED": "1"}
        start = "ray start --head --block --num-cpus=0 --include-dashboard=false --object-store-memory=100000000"
        head = subprocess.Popen(
            [*start.split(), f"--autoscaling-config={tmp_path}/cluster.json"], env=environment | fake, stdout=log
        )
        try:
            wait_until(lambda: "Ray runtime started" in Path("head.log").read_text(), "the head")
            yield environment
        finally:
            end_with_descendants(head.pid)
            head.wait()


def placements(environment, company, *options):
    folder = Path(f"places-{company}").absolute()
    folder.mkdir()
    Path("placed.py").write_text(METHOD.format(folder=str(folder), company=company))
    Path("space.yaml").write_text("method.replay_share: [0.1, 0.3, 0.5, 0.7, 0.9]\n")
    arguments = ["digits", "--preset", "smoke", "--method", "placed.py", "--space", "space.yaml", "--json"]
    result = run("tune", *arguments, "--address", "auto", *options, env=environment, timeout=500).json
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 5
    return Counter(tuple(json.loads((folder / name).read_text())) for name in os.listdir(folder))


@needs_isolation
@pytest.mark.slow
def test_a_search_scales_up_from_no_workers_and_back_down(cluster):
    def nodes():
        return int(subprocess.check_output([sys.executable, "-c", COUNT_NODES], env=cluster, timeout=60).split()[-1])

    assert nodes() == 1
    assert sorted(placements(cluster, 4, "--gpus-per-worker", 0.5).values()) == [2, 2]  # two trials to a GPU
    wait_until(lambda: nodes() == 1, "the workers to go")
    assert sorted(placements(cluster, 2, "--workers", 2).values()) == [1, 1]  # one group, a GPU to each rank
    wait_until(lambda: nodes() == 1, "the workers to go")
    refused = run("tune", "digits", "--preset", "smoke", "--address", "auto", "--workers", 3, env=cluster)
    assert refused.status == 2
    assert "at most 8 CPUs and 2 GPUs" in refused.err
