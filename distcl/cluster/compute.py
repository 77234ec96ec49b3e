"""What each job asks of a cluster, and how many jobs fit. It does not import Ray."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from distcl.config.settings import Section
from distcl.errors import InputError

Node = Mapping[str, float]


class Compute(Section):
    workers: int = Field(1, ge=1, le=4096)
    address: str | None = None
    cpus_per_worker: PositiveFloat | None = None
    gpus_per_worker: NonNegativeFloat | None = Field(None, le=1)
    concurrency: PositiveInt | None = None

    @model_validator(mode="after")
    def _can_be_scheduled(self) -> Self:
        if self.workers > 1 and self.gpus_per_worker not in (None, 0, 1):
            raise ValueError(
                "with --workers above 1, --gpus-per-worker is 0 or 1: NCCL cannot put two ranks on one GPU"
            )
        if self.cpus_per_worker and self.cpus_per_worker > 1 and self.cpus_per_worker % 1:
            raise ValueError("above 1, --cpus-per-worker must be a whole number")
        return self

    @property
    def may_share_gpus(self) -> bool:
        """Whether distcl, and not the user, decides how many trials share a GPU."""
        return self.workers == 1 and self.gpus_per_worker is None


class Allocation(NamedTuple):
    workers: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def devices(self) -> float:
        """How many GPUs one job holds, or how many cores if it has no GPU."""
        return self.workers * (self.gpus or self.cpus)

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        each = " and ".join(f"{amount:g} {name}{'s' * (amount > 1)}" for name, amount in self.resources.items())
        return f"1 worker with {each}" if self.workers == 1 else f"{self.workers} workers with {each} each"

    def jobs_that_fit(self, nodes: Iterable[Node]) -> int:
        def workers_on(node: Node) -> int:
            # A fraction of a GPU cannot straddle two.
            by_gpu = int(node.get("GPU", 0)) * math.floor(1 / self.gpus + 1e-9) if self.gpus else math.inf
            return int(min(node.get("CPU", 0) / self.cpus + 1e-9, by_gpu))

        return sum(map(workers_on, nodes)) // self.workers


def allocate(compute: Compute, nodes: list[Node], single_job: bool) -> Allocation:
    """`nodes` is the most that the cluster can grow to. A single local job on the CPU gets all the cores."""
    gpus = compute.gpus_per_worker
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    allocation = Allocation(compute.workers, compute.cpus_per_worker or 1, gpus)
    if allocation.jobs_that_fit(nodes) == 0:
        has = " and ".join(f"{sum(node.get(name, 0) for node in nodes):g} {name}s" for name in ("CPU", "GPU"))
        raise InputError(
            f"This needs {allocation}, and {'the cluster' if compute.address else 'this machine'} has at most "
            f"{has}. Lower --workers, --cpus-per-worker or --gpus-per-worker."
        )
    if single_job and compute.cpus_per_worker is None and not (gpus or compute.address):
        return allocation._replace(cpus=int(nodes[0]["CPU"]) // compute.workers)
    return allocation


def advice_on_workers(compute: Compute, nodes: list[Node], jobs: int) -> str | None:
    """Advises --workers 1 if there are enough trials to use the same devices, since trials exchange no gradients."""
    if compute.workers == 1 or jobs < compute.workers:
        return None
    reason = f"since {compute.workers} workers train less than {compute.workers} times as fast as one"
    if compute.address:  # whose nodes are known only once it is joined
        return f"--workers 1 finishes sooner unless the cluster holds more than {jobs} workers, {reason}."
    allocation = allocate(compute, nodes, single_job=False)
    in_use = compute.workers * min(jobs, allocation.jobs_that_fit(nodes), compute.concurrency or jobs)
    alone = min(jobs, allocation._replace(workers=1).jobs_that_fit(nodes))
    return f"{alone} at a time with --workers 1 would finish sooner, {reason}." if alone >= in_use else None


def nodes_allowed_by(config: dict[str, Any]) -> list[Node]:
    """The head, then the largest workers that a launcher file can start together."""
    types, head, limit = config["available_node_types"], config["head_node_type"], config.get("max_workers", 2)
    workers = [
        node.get("resources", {})
        for name, node in types.items()
        for _ in range(min(limit, node.get("max_workers", 0 if name == head else limit)))
    ]
    workers.sort(key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)), reverse=True)
    return [types[head].get("resources", {}), *workers[:limit]]


def this_machine() -> list[Node]:
    import torch
    from joblib import cpu_count  # counts only what affinity and cgroups allow

    return [{"CPU": cpu_count(), "GPU": torch.cuda.device_count()}]
