"""One global batch on 1, 2 and 3 real gloo processes."""

import os
import subprocess
import sys
from functools import cache

import pytest
import torch

import ranks
from helpers import CPU, ROOT
from testbed import end_with_descendants

pytestmark = pytest.mark.xdist_group("ranks")  # so that the fixtures run once
SIZES = [2, pytest.param(3, marks=pytest.mark.exhaustive)]
METHODS = pytest.mark.parametrize(
    ("part", "method"),
    [
        pytest.param(part, method, marks=() if part == "core" else pytest.mark.slow, id=os.path.basename(method))
        for part, methods in ranks.PARTS.items()
        for method in methods
    ],
)


@cache
def alone(method):
    return ranks.five_steps(method, CPU)


@pytest.fixture(scope="module", params=SIZES)
def launch(request, tmp_path_factory):
    """Returns a function that gives what each rank found in one part of ranks.py."""
    size, loopback = request.param, "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), "GLOO_SOCKET_IFNAME": loopback}

    @cache
    def folder_of(part):
        folder = tmp_path_factory.mktemp("ranks")
        parent = subprocess.Popen([sys.executable, ranks.__file__, str(size), part, folder], env=env)
        try:
            parent.wait(400)
        finally:
            if parent.poll() is None:
                end_with_descendants(parent.pid)
        return folder, parent.returncode

    def found_by_ranks(part):
        folder, status = folder_of(part)
        assert status == 0
        return [torch.load(folder / f"{rank}.pt") for rank in range(size)]

    return cache(found_by_ranks)


@pytest.fixture
def workers(launch):
    return launch("core")


def joined(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values() if tensor.is_floating_point()])


@METHODS
def test_every_step_has_the_same_augmented_images_and_rate(part, method, launch):
    workers = launch(part)
    for worker in workers:
        images = worker["steps"][method]["images"]
        assert [torch.equal(*pair) for pair in zip(images, alone(method)["images"], strict=True)] == [True] * 5
    # What the optimiser was really given: an epoch of warm-up at a thousandth of the rate, and then the schedule's.
    steps_in_warm_up = {"dkt": 4, "icarl": 5, "joint": 5}.get(method, 4)
    others = {"dkt": (2e-6, 2e-3 * (0.01 + 0.99 / 2)), "lvt-plus": (2e-5, 0.02 * (0.01 + 0.99 * 0.5 / 0.9))}
    first, later = others.get(method, (1e-4, 0.1))
    expected = [first] * steps_in_warm_up + [later] * (5 - steps_in_warm_up)
    for steps in (alone(method), *(worker["steps"][method] for worker in workers)):
        assert steps["rates"] == pytest.approx(expected)


@METHODS
def test_weights_after_five_steps_match_one_workers(part, method, launch):
    workers = launch(part)
    expected = alone(method)
    first, *others = (joined(worker["steps"][method]["after"]) for worker in workers)
    assert all(torch.equal(first, other) for other in others)
    error = (first - joined(expected["after"])).norm()
    print(f"relative error {error / first.norm():.1e}")
    assert error < 1e-4 * first.norm()
    # Against the steps' own length too, which weights that hardly moved would not pass.
    assert error < 1e-2 * (joined(expected["after"]) - joined(expected["before"])).norm()


@pytest.mark.slow
def test_agem_projects_at_the_same_steps_on_every_worker(launch):
    workers, expected = launch("further"), alone("agem")["adjusted"]
    assert any(expected)
    assert [worker["steps"]["agem"]["adjusted"] for worker in workers] == [expected] * len(workers)


@METHODS
def test_all_workers_hold_the_same_memory_within_budget(part, method, launch):
    workers = launch(part)
    first, *others = (worker["memories"][method] for worker in workers)
    assert len(set(first["rows"].tolist())) == (0 if method in ("finetune", "joint") else 20)
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


def test_a_method_can_freeze_and_unfreeze_on_every_worker(workers):
    changes = [worker["freezing"] for worker in workers]
    assert not any(each["stem"].any() for each in changes)
    assert all(torch.equal(each["head"], changes[0]["head"]) for each in changes)
    expected = ranks.freezing(CPU)["head"]
    assert (changes[0]["head"] - expected).norm() < 0.05 * expected.norm()


def test_memories_that_differ_stop_the_run(workers):
    assert all("memories differ" in worker["disagreement"] for worker in workers)


def test_seven_images_count_as_seven_and_one_as_one(workers):
    expected = [ranks.accuracy_on(count, CPU) for count in (7, 1)]
    assert all(worker["accuracy"] == expected for worker in workers)
    # Not 0 or 7 right, which would be the same share of any number of images.
    assert expected[0] * 7 / 100 in [pytest.approx(right) for right in range(1, 7)]


@pytest.mark.slow
def test_the_others_wait_while_rank_0_works_past_the_time_out(launch):
    assert {worker["patience"] for worker in launch("further")} == {"chosen"}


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
