"""Replays a whole optimisation step as one CUDA graph, so that the host launches one thing and not thousands."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_STEPS = 3


class GraphedStep:
    """The first steps of each shape run as usual, which lets cuDNN choose and the optimiser allocate.

    The graph is recorded anew for each phase, so heads may grow and loss weights differ.
    """

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.shapes: list[torch.Size] = []
        self.steps_seen = 0
        self.recorded: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __call__(self, step: Callable[[Sequence[Tensor]], Tensor], inputs: Sequence[Tensor]) -> Tensor:
        shapes = [tensor.shape for tensor in inputs]
        if shapes != self.shapes:
            self.shapes, self.steps_seen, self.recorded = shapes, 0, None
        self.steps_seen += 1
        if self.steps_seen <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = step(inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return loss
        if self.recorded is None:
            graph, fixed = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            # Thread-local, because a reader thread may be uploading the next images meanwhile.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.recorded = graph, fixed, step(fixed)
        graph, fixed, loss = self.recorded
        for target, source in zip(fixed, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return loss.clone()
