"""Replays a whole optimisation step as one CUDA graph, so that the host launches one thing and not hundreds."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from distcl.errors import FastPathError, first_line

WARM_UP_STEPS = 3
LOSS_TOLERANCE = 0.01
UPDATE_TOLERANCE = 0.25
"""A share of the step's length. A GPU sums in no fixed order, and Adam magnifies that where a gradient is tiny."""

Losses = dict[str, Tensor]
Step = Callable[[Sequence[Tensor]], Losses]


@dataclass(frozen=True)
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    losses: Losses

    def __call__(self, inputs: Sequence[Tensor]) -> Losses:
        for target, source in zip(self.inputs, inputs, strict=True):
            target.copy_(source)
        self.graph.replay()
        return self.losses


class GraphedStep:
    """The first steps of each shape run as usual, which lets cuDNN choose and the optimiser allocate.

    The graph is recorded anew for each phase, so heads may grow and loss weights differ. A call that raises
    FastPathError has not taken its step.
    """

    def __init__(self, state: Callable[[], list[Tensor]], weights: Sequence[Tensor]) -> None:
        """`state` gives every tensor that a step changes, `weights` among them."""
        self.state, self.weights = state, weights
        self.stream = torch.cuda.Stream()
        self.shapes: list[torch.Size] = []
        self.steps_seen = 0
        self.reads_back = False
        self.recording: Recording | None = None

    def __call__(self, step: Step, inputs: Sequence[Tensor]) -> Losses:
        """The losses last only until the next call."""
        shapes = [tensor.shape for tensor in inputs]
        if shapes != self.shapes:
            self.shapes, self.steps_seen, self.recording = shapes, 0, None
        self.steps_seen += 1
        if self.steps_seen <= WARM_UP_STEPS:
            return self._warm_up(step, inputs)
        if self.recording is None:
            self.recording = self._record(step, inputs)
            return self.recording(inputs)
        if self.steps_seen == WARM_UP_STEPS + 2:  # the first with other inputs than those recorded
            with self._on_own_stream():
                return checked_replay(self.recording, step, inputs, self.state(), self.weights)
        return self.recording(inputs)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _warm_up(self, step: Step, inputs: Sequence[Tensor]) -> Losses:
        """Also watches for a read by the host, since a recording that one breaks can leave CUDA unusable."""
        mode = torch.cuda.get_sync_debug_mode()
        with self._on_own_stream(), warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                losses = step(inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self.reads_back = any("called a synchronizing" in str(each.message) for each in caught)
        return losses

    def _record(self, step: Step, inputs: Sequence[Tensor]) -> Recording:
        if self.reads_back:
            raise FastPathError("the step reads a tensor's value on the host")
        graph, fixed = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        try:
            # Thread-local, because a reader thread may be uploading the next images meanwhile.
            with self._on_own_stream(), torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                return Recording(graph, fixed, step(fixed))
        except RuntimeError as error:
            for weight in self.weights:
                weight.grad = None  # recorded, and never computed
            raise FastPathError(f"it failed with {first_line(error)}") from error


def checked_replay(
    replay: Step, step: Step, inputs: Sequence[Tensor], state: list[Tensor], weights: Sequence[Tensor]
) -> Losses:
    """Takes a step in both ways from the same state. If they differ, it undoes both."""
    device, saved, start = inputs[0].device, [each.detach().clone() for each in state], _joined(weights)

    def undo() -> None:
        for tensor, before in zip(state, saved, strict=True):
            tensor.detach().copy_(before)

    with same_random_numbers_after(device):
        replayed_losses, replayed = _joined(list(replay(inputs).values())), _joined(weights)
    undo()
    try:
        with same_random_numbers_after(device):
            losses = step(inputs)
    except torch.OutOfMemoryError as error:
        undo()
        for weight in weights:
            weight.grad = None
        raise FastPathError("the GPU has no room for the graph beside the step that checks it") from error
    expected_losses, expected = _joined(list(losses.values())), _joined(weights)
    agrees = replayed_losses.shape == expected_losses.shape
    agrees = agrees and bool((replayed_losses - expected_losses).norm() <= LOSS_TOLERANCE * expected_losses.norm())
    agrees = agrees and bool((replayed - expected).norm() <= UPDATE_TOLERANCE * (expected - start).norm())
    if expected.isfinite().all() and not agrees:  # the loop reports a divergence
        undo()
        raise FastPathError("a replayed step differs from the same step in eager torch")
    return losses


def same_random_numbers_after(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten() for each in tensors])
