"""How many trials share a GPU, and when more trials beat more workers."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcl.cluster import packing
from distcl.cluster.compute import Allocation, Compute, advice_on_workers
from distcl.cluster.packing import most_on_a_gpu
from distcl.costs.gpu_use import GpuUse
from distcl.scheduling.planner import Planner, ScheduledRun
from helpers import ROOT, SMOKE, cli, experiment, needs_two_cpus, uses_ray

GIB = 2**30
WHOLE = Allocation(1, 1, 1)
ON_COUNTED_GPUS = """
import json, os, time
from distcl.cluster.runtime import ray_session

with ray_session(None):
    import ray
    from distcl.cluster.nodes import live_nodes
    from distcl.cluster.compute import Allocation, Compute
    from distcl.cluster.packing import packed
    from distcl.scheduling.planner import Planner, ScheduledRun
    from distcl.costs.gpu_use import GpuUse
    from helpers import experiment

    def share(compute=Compute(), key="seed", minutes=10, **options):
        cases = [experiment(seed=n, train__batch_size=16 + n % 2, train__stall_minutes=minutes) for n in range(12)]
        runs = [ScheduledRun("run", case, None, 3, 3, params={key: 0}) for case in cases]
        return packed(Allocation(1, 1, 1), compute, live_nodes(), Planner(runs), **options)

    def measure(experiment):
        assert len(ray.get_gpu_ids()) == 1
        return GpuUse({16: 0.1, 17: 0.33}[experiment.config.settings.train.batch_size], 2**30, 2**36)

    third = share(measure=measure)
    holder = ray.remote(num_cpus=1, num_gpus=third.gpus)(type("Holder", (), {"gpu": lambda self: ray.get_gpu_ids()}))
    holders = [holder.remote() for _ in range(3)]
    gpus = ray.get([each.gpu.remote() for each in holders], timeout=120)
    for each in holders:
        ray.kill(each)
    others = [
        share(Compute(concurrency=2), measure=measure),
        share(Compute(gpus_per_worker=1), measure=measure),
        share(key="model.depth", measure=measure),
        share(measure=lambda experiment: os._exit(1)),
        share(minutes=0.01, measure=lambda experiment: time.sleep(1e6)),
    ]
print(json.dumps({"gpus": gpus, "shares": [each.gpus for each in (third, *others)]}))
"""


@pytest.mark.parametrize(
    ("busy", "peak", "free", "trials"),
    [(0.2, 4, 80, 5), (0.2, 4, 16, 2), (0.9, 1, 80, 1), (0.01, 1, 80, 8), (0.2, 70, 80, 1), (0, 1, 80, 1)],
)
def test_trials_fill_a_gpus_idle_time_as_far_as_its_memory_allows(busy, peak, free, trials):
    assert GpuUse(busy, peak * GIB, free * GIB).trials == trials


@given(st.lists(st.tuples(st.integers(1, 64), st.integers(1, 8)), min_size=1, max_size=4), st.integers(1, 200))
def test_sharing_never_leaves_a_gpu_without_a_trial_or_a_trial_without_a_core(machines, trials):
    nodes = [{"CPU": 4}, *({"CPU": cpus, "GPU": gpus} for cpus, gpus in machines)]
    most, gpus = most_on_a_gpu(WHOLE, nodes, trials), sum(gpus for _, gpus in machines)
    assert most * gpus <= trials
    assert most == 0 or WHOLE._replace(gpus=1 / most).jobs_that_fit(nodes) == most * gpus


def test_gpus_of_several_kinds_are_not_shared_by_what_one_of_them_measures():
    nodes = [{"CPU": 8, "GPU": 1, f"accelerator_type:{kind}": 1} for kind in ("T4", "H100")]
    assert (most_on_a_gpu(WHOLE, nodes, 99), most_on_a_gpu(WHOLE, nodes[:1], 99)) == (1, 8)


def test_the_largest_trial_decides_the_share_unless_the_user_or_the_space_does(monkeypatch):
    monkeypatch.setattr(packing, "_on_a_gpu", lambda measure, case, *placement: measure(case))
    cases = [experiment(seed=number, train__batch_size=16 + number % 2) for number in range(6)]

    def measure(case):
        return GpuUse({16: 0.1, 17: 0.33}[case.config.settings.train.batch_size], GIB, 64 * GIB)

    def share(key="seed", **options):
        planner = Planner([ScheduledRun("run", case, None, 3, 3, params={key: 0}) for case in cases])
        return packing.packed(WHOLE, Compute(**options), [{"CPU": 8, "GPU": 1}], planner, measure).gpus

    assert [share(), share(concurrency=2), share(gpus_per_worker=1), share("model.depth")] == [0.333, 0.5, 1, 1]


@pytest.mark.exhaustive
@uses_ray
def test_on_ray_the_largest_trial_decides_and_a_failed_measurement_leaves_whole_gpus():
    """Ray only counts this GPU, so the measurement itself is a stand-in."""
    env = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 4, "GPU": 1}', "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run([sys.executable, "-c", ON_COUNTED_GPUS], env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {"gpus": [[0]] * 3, "shares": [0.333, 0.5, 1, 1, 1, 1]}
    assert "3 trials share each GPU" in done.stderr and "since measuring one failed" in done.stderr


@pytest.mark.parametrize(
    ("workers", "gpus", "jobs", "advice"),
    [(2, 4, 30, "4 at a time"), (4, 4, 4, "4 at a time"), (2, 4, 3, None), (4, 4, 3, None), (1, 4, 30, None)],
)
def test_more_trials_are_advised_when_they_would_use_every_device(workers, gpus, jobs, advice):
    found = advice_on_workers(Compute(workers=workers), [{"CPU": 16, "GPU": gpus}], jobs)
    assert (found and found[:11]) == advice


@needs_two_cpus
def test_the_plan_of_a_search_warns_and_that_of_one_run_does_not():
    search, run = (cli(each, *SMOKE, "--workers", 2, "--dry-run", "--no-estimate") for each in ("tune", "train"))
    assert (search.status, run.status) == (0, 0)
    assert ("--workers 1 would finish sooner" in search.err, "--workers 1" in run.err) == (True, False)
