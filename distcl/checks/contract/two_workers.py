"""Checks that two workers compute what one does. They are processes on this machine, and need no Ray."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode

from distcl.checks.contract.subject import ONE_WORKER, BreachError, Subject, difference, learn_tasks, require
from distcl.checks.runner import forkserver
from distcl.distributed.collectives import Group
from distcl.experiment.experiment import Experiment
from distcl.kernels.replacements import NoDropout
from distcl.store.state import State

WORKERS = 2
TOLERANCE = 1e-5
PATIENCE = timedelta(minutes=2)
"""How long a worker waits for the other. A method that branches on its own images can leave it waiting for ever."""


class DoublePrecision(TorchFunctionMode):
    """Computes in fp64, so that correct runs agree. In fp32, the order of a sum can move a short run's loss by 5%."""

    def __enter__(self) -> Self:
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        torch.set_default_dtype(torch.float32)
        super().__exit__(*exception)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        return result.double() if isinstance(result, Tensor) and result.dtype == torch.float32 else result


def agrees_on_two_workers(subject: Subject) -> None:
    """Two workers end two tasks with the weights and the memory of one."""
    case = subject.experiment({"train.batch_size": 13})  # which does not divide evenly
    with tempfile.TemporaryDirectory() as folder:
        arguments, start_method = (pickle.dumps(case), folder), forkserver(__name__).get_start_method()
        workers = torch.multiprocessing.start_processes(_work, arguments, WORKERS, False, start_method=start_method)
        assert workers is not None
        try:
            alone = _train(case, ONE_WORKER)
            while not workers.join():
                pass
        except torch.multiprocessing.ProcessRaisedException as error:
            raise BreachError(f"A worker failed: {str(error).strip().splitlines()[-1]}") from error
        finally:
            for process in workers.processes:
                process.kill()
        first, second = (State.from_bytes(Path(folder, str(rank)).read_bytes()) for rank in range(WORKERS))
    advice = "Take gradients from adjust_gradient or task.gradient, and a step's random numbers from task.uniform."
    require(not (found := difference(first, second)), f"The two workers differ in {found}. {advice}")
    require(not (found := difference(first, alone, TOLERANCE)), f"Two workers differ from one in {found}. {advice}")


def _train(case: Experiment, group: Group) -> State:
    with DoublePrecision(), NoDropout():
        return learn_tasks(case, 2, group)[-1]


def _work(rank: int, pickled: bytes, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    # torch advises on speed here. The same run on one worker shows any warning that concerns the method.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    store = Path(folder, "store").as_uri()
    dist.init_process_group("gloo", store, PATIENCE, world_size=WORKERS, rank=rank)
    state = _train(pickle.loads(pickled), Group(torch.device("cpu"), distributed=True))
    Path(folder, str(rank)).write_bytes(state.to_bytes())
    dist.destroy_process_group()
