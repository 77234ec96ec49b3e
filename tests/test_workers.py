"""One global batch on 1, 2 and 3 real gloo processes."""

import os
import subprocess
import sys

import pytest
import torch

import ranks
from helpers import CPU

pytestmark = pytest.mark.xdist_group("ranks")  # so that the fixtures run once
METHODS = pytest.mark.parametrize("method", ranks.METHODS, ids=os.path.basename)


@pytest.fixture(scope="module")
def alone():
    return ranks.observe(CPU)


@pytest.fixture(scope="module", params=[2, 3])
def workers(request, tmp_path_factory):
    size, folder = request.param, tmp_path_factory.mktemp("ranks")
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = ([sys.executable, ranks.__file__, str(rank), str(size), folder] for rank in range(size))
    processes = [subprocess.Popen(command, env=env) for command in commands]
    try:
        assert [process.wait(300) for process in processes] == [0] * size
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(size)]


def joined(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values() if tensor.is_floating_point()])


@METHODS
def test_every_step_has_the_same_augmented_images_and_rate(method, alone, workers):
    expected, actual = alone["steps"][method], workers[-1]["steps"][method]
    assert all(map(torch.equal, actual["images"], expected["images"]))
    assert actual["rates"] == expected["rates"]


@METHODS
def test_weights_after_five_steps_match_one_workers(method, alone, workers):
    expected = alone["steps"][method]
    first, *others = (joined(worker["steps"][method]["after"]) for worker in workers)
    assert all(torch.equal(first, other) for other in others)
    error = (first - joined(expected["after"])).norm()
    print(f"relative error {error / first.norm():.1e}")
    assert error < 1e-4 * first.norm()
    # Against the steps' own length too, which weights that hardly moved would not pass.
    assert error < 1e-2 * (joined(expected["after"]) - joined(expected["before"])).norm()


@METHODS
def test_all_workers_hold_the_same_memory_within_budget(method, workers):
    first, *others = (worker["memories"][method] for worker in workers)
    assert len(set(first["rows"].tolist())) == (0 if method in ("finetune", "joint") else 20)
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


def test_memories_that_differ_stop_the_run(workers):
    assert all("memories differ" in worker["disagreement"] for worker in workers)


def test_seven_images_count_as_seven_and_one_as_one(alone, workers):
    assert all(worker["accuracy"] == alone["accuracy"] for worker in workers)
    assert alone["accuracy"][0] * 7 / 100 == pytest.approx(round(alone["accuracy"][0] * 7 / 100))


def test_the_others_wait_while_rank_0_works_past_the_time_out(workers):
    assert {worker["patience"] for worker in workers} == {"chosen"}
