"""Each method's `paper` step of task 2, traced on fake CUDA tensors."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from distcl.checks.doctor.suite import STEPPING_METHODS
from distcl.plugins.registry import load_method

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("fake cuda")]
MOST_LAUNCHES = {"lvt": 555, "dkt": 615, "er": 175}
PLUG_IN = """
import torch
from distcl.methods.er import Er

class Faulty(Er):
    steps = 0

    def loss(self, task, batch):
        loss, self.steps = super().loss(task, batch), self.steps + 1
        return {}
"""
FAULTS = {
    "item": "loss / loss.item()",
    "branch": "loss if loss > 1 else 2 * loss",
    "mask": "loss + batch.labels[batch.labels > 3].sum()",
    "upload": "loss + torch.ones(3).to(loss.device).sum()",
    "shape": "loss + batch.labels[: self.steps].sum()",
}
IN_CI = [*MOST_LAUNCHES, "derpp", "gem"]


def traced(cases):
    script = Path(__file__).with_name("fake_cuda.py")
    return json.loads(subprocess.check_output([sys.executable, script, json.dumps(cases)]))


@pytest.fixture(scope="module")
def other_traces():
    return traced({name: (name, {}) for name in STEPPING_METHODS if name not in IN_CI})


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    cases = {name: (name, {}) for name in IN_CI}
    cases |= {f"plain {name}": (name, {"train.cuda_kernels": False}) for name in MOST_LAUNCHES}
    for name, loss in FAULTS.items():
        file = tmp_path_factory.mktemp(name) / f"{name}.py"
        file.write_text(PLUG_IN.format(loss))
        cases[name] = (str(file), {"model.width": 8, "model.blocks": [1]})
    return traced(cases)


@pytest.mark.parametrize(
    "method", [pytest.param(name, marks=() if name in IN_CI else pytest.mark.exhaustive) for name in STEPPING_METHODS]
)
def test_a_step_reads_nothing_back_and_has_one_set_of_shapes(method, request):
    found = request.getfixturevalue("traces" if method in IN_CI else "other_traces")[method]
    if load_method(method, None).capturable:
        assert (found["reads_back"], found.get("same_operations"), found.get("input_shapes")) == (None, True, 1)
    else:
        assert (method, bool(found["reads_back"])) == ("gem", True)


@pytest.mark.parametrize("method", MOST_LAUNCHES)
def test_launches_stay_down(method, traces):
    print(method, traces[method]["launches"], "launches, and in plain torch", traces[f"plain {method}"]["launches"])
    assert traces[method]["launches"] <= MOST_LAUNCHES[method] < traces[f"plain {method}"]["launches"]


def test_both_blocks_of_lvts_first_stage_use_one_fused_attention_call(traces):
    assert (traces["lvt"]["fused_attentions"], traces["plain lvt"]["fused_attentions"]) == (2, 0)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_trace_notices(fault, traces):
    assert traces[fault]["same_operations"] is False if fault == "shape" else traces[fault]["reads_back"]
