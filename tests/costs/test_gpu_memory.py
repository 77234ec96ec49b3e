"""The plan's estimate of a GPU's memory, against a count of live tensors on a fake CUDA device."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcl.config.presets import NAMED_DATASETS
from distcl.costs.gpu_memory import GIB, Gpu, MemoryUse
from distcl.plugins.registry import BUILT_IN
from helpers import ROOT, SMOKE, cli

IN_CI = ["lvt,paper,cifar100", "gem,paper,cifar100", "dkt,paper,imagenet100", "dkt,paper,imagenet1000"]


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param(IN_CI, marks=pytest.mark.slow, id="some"),
        *(
            pytest.param(
                [f"{method},{preset},{each}" for each in NAMED_DATASETS],
                marks=pytest.mark.exhaustive,
                id=f"{method}-{preset}",
            )
            for method in BUILT_IN
            for preset in ("paper", "medium", "small", "smoke")
        ),
    ],
)
def test_a_preset_peaks_under_20_gib_or_is_refused_with_the_workers_that_fit(cases):
    lines = subprocess.check_output([sys.executable, "-W", "ignore", ROOT / "tests/kernels/fake_memory.py", *cases])
    found = list(map(json.loads, lines.splitlines()))
    assert [each["case"] for each in found] == cases
    for each in found:
        steps = each.get("steps", 0)
        assert max(each["check"], each["inference"], steps / each["workers"]) < 20, each
        assert (each["workers"] > 1) == (steps > 20), each
        # The count frees no activation during a backward pass, so it is too high for a method with two passes.
        assert not steps or 0.8 * steps - 0.5 < each["estimate"] < 1.1 * steps + 1, each


@given(st.integers(0, 30), st.integers(21, 500), st.integers(0, 3))
def test_the_workers_that_are_advised_are_the_fewest_that_fit(own, shared, batch):
    use, gpu = MemoryUse(own * GIB, shared * GIB, batch * GIB), Gpu("L4", 22.5)
    workers = use.workers_that_fit(gpu)
    if workers is None:
        assert use.peak(10**6) > gpu.room
    else:
        assert use.peak(workers) <= gpu.room < use.peak(workers - 1)


def test_a_dry_run_gives_the_peak_without_a_gpu():
    small, large = (
        cli("train", *SMOKE, "--set", f"train.batch_size={size}", "--dry-run", "--json").json["plan"]["estimate"]
        for size in (2, 32)
    )
    assert 0 < small["gpu_bytes"] < large["gpu_bytes"] < GIB
