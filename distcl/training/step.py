"""One optimisation step, the same for every method."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distcl.config.settings import MethodSettings
from distcl.distributed.collectives import Group
from distcl.errors import InputError
from distcl.kernels.graphed_step import GraphedStep
from distcl.methods.base import Method
from distcl.methods.task import Batch, Phase
from distcl.training.feed import Inputs
from distcl.training.optimizers import Optimizers
from distcl.training.task_context import TaskContext


class _Objective(nn.Module):
    """A phase's loss as a module, which is what DDP wraps."""

    def __init__(self, method: Method[MethodSettings], phase: Phase, task: TaskContext) -> None:
        super().__init__()
        self.method, self.phase, self.task = method, phase, task

    def forward(self, batch: Batch) -> Tensor:
        self.task.loss_terms.clear()
        return self.phase.loss(self.task, batch)


class Stepper:
    """Takes the steps of one phase. Call `finish` after the last."""

    def __init__(self, method: Method[MethodSettings], phase: Phase, task: TaskContext, group: Group) -> None:
        self.task, self.phase = task, phase
        method.train()
        for module in phase.in_eval_mode:
            module.eval()
        if method.backbone.frozen:
            method.backbone.requires_grad_(False)
        excluded = _parameters_of([*phase.frozen, *([method.backbone] if method.backbone.frozen else [])])
        self._frozen_for_phase = [parameter for parameter in excluded if parameter.requires_grad]
        _set_trainable(self._frozen_for_phase, False)
        # These include what the method itself has frozen, which it may unfreeze in any step.
        # The optimiser skips a parameter that has no gradient.
        self.parameters = [parameter for parameter in method.parameters() if parameter not in excluded]
        self.clip = method.settings.train.clip
        graphed = method.settings.train.cuda_graphs and group.device.type == "cuda" and group.size == 1
        graphed = graphed and method.capturable and phase.after_step is None
        # A CUDA graph would fix a Python float at its first value, but it rereads a tensor at each replay.
        self.graphed_lr = torch.zeros((), device=group.device) if graphed else None
        self.optimizer = Optimizers(method, self.parameters, capturable=graphed)
        self.graph = GraphedStep() if graphed else None
        self.objective: nn.Module = _Objective(method, phase, task)
        if group.size > 1:
            frozen_by_method = [parameter for parameter in self.parameters if not parameter.requires_grad]
            _set_trainable(frozen_by_method, True)  # DDP only ever synchronises what is trainable when it is built
            # Buffers need no broadcast: every rank computes the same global statistics.
            self.objective = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )
            _set_trainable(frozen_by_method, False)

    def finish(self) -> None:
        """Unfreezes what only this phase froze."""
        _set_trainable(self._frozen_for_phase, True)

    def __call__(self, inputs: Inputs, lr: float) -> Tensor:
        """Returns the loss, still on the device."""
        self.optimizer.set_lr(lr if self.graphed_lr is None else self.graphed_lr.fill_(lr))
        return self.graph(self._step, inputs) if self.graph else self._step(inputs)

    def _step(self, inputs: Sequence[Tensor]) -> Tensor:
        batch = self.task.step_batch(*inputs)
        self.task.forget_logits(batch.writes)
        loss = self.objective(batch)
        loss.backward()
        if self.phase.adjust_gradient:
            self._adjust_gradient(partial(self.phase.adjust_gradient, self.task, batch))
        if self.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        self.optimizer.step()
        return loss.detach()

    def _adjust_gradient(self, adjust: Callable[[Tensor], Tensor]) -> None:
        parameters = self.task.trainable()
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        joined = torch.cat([each.flatten() for each in gradients])
        adjusted = adjust(joined)
        if not isinstance(adjusted, Tensor) or adjusted.shape != joined.shape:
            raise InputError("adjust_gradient must return a vector like the one that it is given.")
        parts = adjusted.detach().split([each.numel() for each in gradients])
        for parameter, gradient, part in zip(parameters, gradients, parts, strict=True):
            parameter.grad = gradient.copy_(part.view(gradient.shape))


def _parameters_of(parts: Sequence[nn.Module | nn.Parameter]) -> set[nn.Parameter]:
    return {each for part in parts for each in (part.parameters() if isinstance(part, nn.Module) else [part])}


def _set_trainable(parameters: list[nn.Parameter], trainable: bool) -> None:
    for parameter in parameters:
        parameter.requires_grad_(trainable)
