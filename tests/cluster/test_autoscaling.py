"""Ray's real autoscaler over its fake multi-node provider, with logical GPUs."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from autoscaling_head import CONFIG, autoscaling_head
from distcl.cluster.compute import Allocation, Compute, allocate, nodes_allowed_by
from distcl.errors import InputError
from helpers import needs_isolation, run, uses_rays_port, wait_until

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
COUNT_NODES = """
import ray
ray.init("auto", logging_level="ERROR", log_to_driver=False)
print("nodes:", sum(node["Alive"] for node in ray.nodes()))
"""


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
    with autoscaling_head(tmp_path) as environment:
        yield environment


def placements(environment, company, *options):
    folder = Path(f"places-{company}").absolute()
    folder.mkdir()
    Path("placed.py").write_text(METHOD.format(folder=str(folder), company=company))
    Path("space.yaml").write_text("method.replay_share: [0.1, 0.3, 0.5, 0.7, 0.9]\n")
    arguments = ["digits", "--preset", "smoke", "--method", "placed.py", "--space", "space.yaml", "--json"]
    result = run("tune", *arguments, "--no-verdict", "--address", "auto", *options, env=environment, timeout=500).json
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 5
    return Counter(tuple(json.loads((folder / name).read_text())) for name in os.listdir(folder))


@needs_isolation
@pytest.mark.exhaustive
@uses_rays_port
def test_a_search_scales_up_from_no_workers_and_back_down(cluster):
    def nodes():
        output = subprocess.check_output([sys.executable, "-c", COUNT_NODES], env=cluster, timeout=60, text=True)
        return int(re.search(r"^nodes: (\d+)", output, re.MULTILINE)[1])

    assert nodes() == 1
    assert sorted(placements(cluster, 4, "--gpus-per-worker", 0.5).values()) == [2, 2]  # two trials to a GPU
    wait_until(lambda: nodes() == 1, "the workers to go")
    assert sorted(placements(cluster, 2, "--workers", 2).values()) == [1, 1]  # one group, a GPU to each rank
    wait_until(lambda: nodes() == 1, "the workers to go")
    refused = run("tune", "digits", "--preset", "smoke", "--address", "auto", "--workers", 3, env=cluster)
    assert refused.status == 2
    assert "at most 8 CPUs and 2 GPUs" in refused.err
    never = {"DISTCL_POSSIBLE_NODES": '[{"CPU": 64}]', "DISTCL_WAIT_MINUTES": "0.1"}
    options = ["--preset=smoke", "--address=auto", "--workers=2", "--cpus-per-worker=32"]
    waited = run("tune", "digits", *options, env=cluster | never)
    assert (waited.status, "Gave up after 0.1 min without nodes for 2 workers" in waited.err) == (1, True), waited.err
