from pathlib import Path

import pytest
import torch

from distcl.scheduling.events import Failure
from helpers import SMOKE, cli


class DistillationError(Exception):
    pass


class ReplayMemoryError(Exception):
    pass


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (DistillationError("no teacher"), "error"),
        (ReplayMemoryError("no exemplars"), "error"),
        (ValueError("see gloo/README"), "error"),
        (torch.distributed.DistBackendError("NCCL timed out"), "lost"),
        (RuntimeError("[gloo/transport/tcp/pair.cc:544] Connection closed by peer"), "lost"),
        (torch.OutOfMemoryError("CUDA out of memory"), "memory"),
        (MemoryError(), "memory"),
    ],
    ids=repr,
)
def test_a_failure_is_told_by_its_class_and_not_by_its_name(error, kind):
    with pytest.raises(type(error)) as raised:
        raise error
    assert Failure.of(raised.value).kind == kind


def test_a_methods_own_error_is_reported_with_its_line_and_not_retried():
    Path("mine.py").write_text(
        "import distcl\n"
        "class DistillationError(Exception): pass\n"
        "class Mine(distcl.Method):\n"
        "    def loss(self, task, batch):\n"
        "        raise DistillationError('no teacher')\n"
    )
    outcome = cli("train", *SMOKE, "--method", "mine.py")
    assert (outcome.status, "lost" in outcome.err) == (1, False)
    assert outcome.err.splitlines()[-1] == f"Error: DistillationError: no teacher ({Path('mine.py').resolve()}, line 5)"
