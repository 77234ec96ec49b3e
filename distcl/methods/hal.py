"""Hindsight Anchor Learning (Chaudhry et al., AAAI 2021): replay that holds still the outputs on made-up images.

Each class gets one such anchor, shaped to be what a step on the memory would make the network forget most.
"""

import copy
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from distcl.config.searched import Searched
from distcl.config.settings import AnySettings
from distcl.methods.er import Er, ErSettings
from distcl.methods.losses import cross_entropy_of
from distcl.methods.sampling import shuffled
from distcl.methods.task import Batch, Task
from distcl.models.freezing import eval_mode


class HalSettings(ErSettings):
    anchoring: Annotated[NonNegativeFloat, Searched(0.01, 1)] = 0.1
    """λ: weight of the squared change that a step would make to the anchors' logits."""
    embedding: Annotated[NonNegativeFloat, Searched(0.01, 1)] = 0.1
    """γ: how strongly an anchor's features are held to the mean of its task's."""
    anchor_steps: NonNegativeInt = 100
    """Steps of gradient ascent that shape the anchors."""
    anchor_lr: Annotated[PositiveFloat, Searched(0.01, 1)] = 0.1
    """Their rate."""


class Hal(Er):
    revision = 1
    Options = HalSettings
    idle_in_first_task = (*Er.idle_in_first_task, "anchoring")
    options: HalSettings
    anchors: Tensor

    def __init__(self, settings: AnySettings) -> None:
        super().__init__(settings)
        shape = (self.backbone.width,) if self.backbone.frozen else (3, settings.images.size, settings.images.size)
        self.register_buffer("anchors", torch.zeros(0, *shape))

    def grow(self, new_classes: int) -> None:
        super().grow(new_classes)
        self.anchors = torch.cat([self.anchors, torch.rand(new_classes, *self.anchors.shape[1:])])

    def loss(self, task: Task, batch: Batch) -> Tensor:
        loss = super().loss(task, batch)
        if task.number == 1 or not self.options.anchoring:
            return loss
        network = nn.Sequential(*([] if self.backbone.frozen else [self.backbone]), self.head)
        # The trial step's gradient counts as a constant, which is the paper's first-order form.
        stepped, anchors = _after_step(task, network, loss, self.settings.train.lr), self.anchors[: task.classes.start]
        with eval_mode(network):
            change = network(anchors) - torch.func.functional_call(network, stepped, anchors)
        return loss + task.term("anchors", self.options.anchoring * change.square().mean())

    def consolidate(self, task: Task) -> None:
        task.choose_exemplars()
        future, mean = self._tuned_on_memory(task), task.features(task.rows).mean(0)
        labels = torch.arange(task.classes.start, task.classes.stop, device=mean.device)
        anchors = self.anchors[task.classes.start :].clone().requires_grad_()
        self.eval()
        for _ in range(self.options.anchor_steps):
            features = task.embed(anchors)
            later, now = future.head(task.embed(anchors, future.backbone)), self.head(features)
            forgetting = F.cross_entropy(later, labels, reduction="sum") - F.cross_entropy(now, labels, reduction="sum")
            objective = forgetting - self.options.embedding * (features - mean).square().mean(1).sum()
            anchors.data += self.options.anchor_lr * task.gradient(objective, [anchors]).view(anchors.shape)
        self.anchors[task.classes.start :] = anchors.detach()

    def _tuned_on_memory(self, task: Task) -> "Hal":
        """Stands in for the network of later tasks: a copy after one pass over the memory."""
        future, train = copy.deepcopy(self).train(), self.settings.train
        for drawn in shuffled(task, task.memory.rows, 1, train.batch_size, "hindsight"):
            stepped = _after_step(task, future, cross_entropy_of(future, task.batch(drawn.rows)), train.lr)
            future.load_state_dict(stepped, strict=False)
        return future.eval()


def _after_step(task: Task, network: nn.Module, loss: Tensor, lr: float) -> dict[str, Tensor]:
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    steps = task.gradient(loss, list(trained.values())).split([each.numel() for each in trained.values()])
    return {name: each - lr * step.view(each.shape) for (name, each), step in zip(trained.items(), steps, strict=True)}
