"""Puts several trials on each GPU, as many as one trial's measured speed and memory allow."""

import faulthandler
from collections.abc import Callable

import ray

from distcl.cluster.compute import Allocation, Compute, Node
from distcl.cluster.nodes import LOOK_SECONDS, NodeWait
from distcl.costs.gpu_use import GpuUse, measure_gpu_use
from distcl.errors import NOTES, first_line
from distcl.experiment.experiment import Experiment
from distcl.hashing import digest
from distcl.scheduling.planner import Planner
from distcl.scheduling.stall_watch import SLOW_WORK_FACTOR

SIZE_SETTINGS = (
    "model.",
    "images.",
    "method.name",
    "method.replay_ratio",
    "method.reference_size",
    "train.batch_size",
    "train.precision",
)
"""Prefixes of the settings that decide a trial's memory."""
MOST_MEASURED = 8


def packed(
    allocation: Allocation,
    compute: Compute,
    nodes: list[Node],
    planner: Planner,
    measure: Callable[[Experiment], GpuUse] = measure_gpu_use,
) -> Allocation:
    """The allocation with a fraction of a GPU in place of a whole one, if sharing pays and the user left it open."""
    if not (allocation.gpus and compute.may_share_gpus and planner.runs):
        return allocation
    trials = planner.planned_trainings() // planner.runs[0].tasks
    most = most_on_a_gpu(allocation, nodes, min(trials, compute.concurrency or trials))
    takes_steps = not any(run.experiment.config.method.closed_form for run in planner.runs)
    if most < 2 or not takes_steps or not (experiments := _one_of_each_size(planner)):
        return allocation
    try:
        use = min((_on_a_gpu(measure, each, allocation, compute) for each in experiments), key=lambda use: use.trials)
    except ray.exceptions.RayError as error:  # if the GPU itself is at fault, the first trial says how
        NOTES.warning(
            f"Each trial gets a whole GPU, since measuring one failed: {first_line(getattr(error, 'cause', error))}."
        )
        return allocation
    if (sharing := min(use.trials, most)) > 1:
        NOTES.warning(
            f"{sharing} trials share each GPU, since one keeps it busy for {use.busy_share:.0%} of the time and needs "
            f"{use.peak_bytes / 2**30:.1f} GiB. --gpus-per-worker 1 gives each its own."
        )
    return allocation._replace(gpus=1000 // sharing / 1000)  # rounded down, or the last share might not fit


def most_on_a_gpu(allocation: Allocation, nodes: list[Node], trials: int) -> int:
    """Ray fills one GPU before the next, so sharing must leave enough trials and cores for every GPU."""
    with_gpus = [node for node in nodes if node.get("GPU")]
    kinds = {name for node in with_gpus for name in node if name.startswith("accelerator_type:")}
    by_cores = min(node.get("CPU", 0) / allocation.cpus // node["GPU"] for node in with_gpus)
    return 1 if len(kinds) > 1 else int(min(by_cores, trials // sum(node["GPU"] for node in with_gpus)))


def _one_of_each_size(planner: Planner) -> list[Experiment]:
    """The experiments to measure. Empty if later trials may need more memory, or if there are too many sizes."""
    by_size = {}
    for run in planner.runs:
        config = run.experiment.config
        if any(key.startswith(SIZE_SETTINGS) for key in run.params) or config.values.get("model.frozen"):
            return []
        sizes = {key: value for key, value in config.values.items() if key.startswith(SIZE_SETTINGS)}
        by_size[digest(sizes, run.experiment.counts)] = run.experiment
    return list(by_size.values()) if len(by_size) <= MOST_MEASURED else []


def _on_a_gpu(
    measure: Callable[[Experiment], GpuUse], experiment: Experiment, allocation: Allocation, compute: Compute
) -> GpuUse:
    """Measures in a process of its own, which frees the GPU when it ends."""

    def measure_in_time() -> GpuUse:
        if minutes := experiment.config.settings.train.stall_minutes:  # it runs the method's steps, which may hang
            faulthandler.dump_traceback_later(60 * minutes * SLOW_WORK_FACTOR, exit=True)
        return measure(experiment)

    answer = ray.remote(num_cpus=allocation.cpus, num_gpus=1, max_calls=1, max_retries=0)(measure_in_time).remote()
    wait = NodeWait(allocation) if compute.address else None
    while not ray.wait([answer], timeout=LOOK_SECONDS)[0]:
        if wait:
            wait.look(training=True)
    return ray.get(answer)
