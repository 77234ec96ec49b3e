"""One global batch on 1, 2 and 3 real gloo processes."""

import os
import subprocess
import sys

import pytest
import torch

import ranks
from helpers import CPU, ROOT
from testbed import end_with_descendants

pytestmark = pytest.mark.xdist_group("ranks")  # so that the fixtures run once
METHODS = pytest.mark.parametrize("method", ranks.METHODS, ids=os.path.basename)


@pytest.fixture(scope="module")
def alone():
    return ranks.observe(CPU)


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def workers(request, tmp_path_factory):
    size, folder = request.param, tmp_path_factory.mktemp("ranks")
    env = (
        os.environ
        | {"PYTHONPATH": str(ROOT / "tests")}
        | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    )
    parent = subprocess.Popen([sys.executable, ranks.__file__, str(size), folder], env=env)
    try:
        assert parent.wait(400) == 0
    finally:
        if parent.poll() is None:
            end_with_descendants(parent.pid)
    return [torch.load(folder / f"{rank}.pt") for rank in range(size)]


def joined(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values() if tensor.is_floating_point()])


@METHODS
def test_every_step_has_the_same_augmented_images_and_rate(method, alone, workers):
    for worker in workers:
        images = worker["steps"][method]["images"]
        assert [torch.equal(*pair) for pair in zip(images, alone["steps"][method]["images"], strict=True)] == [True] * 5
    # What the optimiser was really given: an epoch of warm-up at a thousandth of the rate, and then the schedule's.
    steps_in_warm_up = {"dkt": 4, "icarl": 5, "joint": 5}.get(method, 4)
    others = {"dkt": (2e-6, 2e-3 * (0.01 + 0.99 / 2)), "lvt-plus": (2e-5, 0.02 * (0.01 + 0.99 * 0.5 / 0.9))}
    first, later = others.get(method, (1e-4, 0.1))
    expected = [first] * steps_in_warm_up + [later] * (5 - steps_in_warm_up)
    assert [each["steps"][method]["rates"] for each in (alone, *workers)] == [pytest.approx(expected)] * (
        len(workers) + 1
    )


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


def test_agem_projects_at_the_same_steps_on_every_worker(alone, workers):
    expected = alone["steps"]["agem"]["adjusted"]
    assert any(expected)
    assert [worker["steps"]["agem"]["adjusted"] for worker in workers] == [expected] * len(workers)


@METHODS
def test_all_workers_hold_the_same_memory_within_budget(method, workers):
    first, *others = (worker["memories"][method] for worker in workers)
    assert len(set(first["rows"].tolist())) == (0 if method in ("finetune", "joint") else 20)
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


def test_a_method_can_freeze_and_unfreeze_on_every_worker(alone, workers):
    changes = [worker["freezing"] for worker in workers]
    assert not any(each["stem"].any() for each in changes)
    assert all(torch.equal(each["head"], changes[0]["head"]) for each in changes)
    assert (changes[0]["head"] - alone["freezing"]["head"]).norm() < 0.05 * alone["freezing"]["head"].norm()


def test_memories_that_differ_stop_the_run(workers):
    assert all("memories differ" in worker["disagreement"] for worker in workers)


def test_seven_images_count_as_seven_and_one_as_one(alone, workers):
    assert all(worker["accuracy"] == alone["accuracy"] for worker in workers)
    # Not 0 or 7 right, which would be the same share of any number of images.
    assert alone["accuracy"][0] * 7 / 100 in [pytest.approx(right) for right in range(1, 7)]


def test_the_others_wait_while_rank_0_works_past_the_time_out(workers):
    assert {worker["patience"] for worker in workers} == {"chosen"}


def test_sums_of_any_size_and_type_are_exact(workers):
    for worker in workers:
        torch.testing.assert_close(
            worker["sums"][0], [each * sum(range(len(workers) + 1)) for each in worker["sums"][1]], rtol=0, atol=0
        )


def test_workers_that_cannot_share_memory_reach_the_same_weights_through_gloo(workers):
    for worker in workers:
        assert (worker["shares_memory"], worker["apart"][0]) == (sys.platform == "linux", True)
        torch.testing.assert_close(worker["apart"][1], worker["steps"]["lvt-folded"]["after"], rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares memory")
def test_a_worker_that_goes_away_counts_as_lost_and_leaves_none_waiting(workers):
    assert {worker["without_the_last"] for worker in workers} == {"lost"}


def test_a_kernel_that_is_wrong_on_one_worker_is_switched_off_on_all(workers):
    assert [["train.cpu_kernels falls back" in note for note in each["notes"]] for each in workers] == [[True]] * len(
        workers
    )
