"""A method with a second phase and a read-out of its own: a short form of BiC (Wu et al., CVPR 2019).

After each task it fits a scale and a shift for the new classes' logits, on the memory, which is balanced.

distcl train digits --method examples/bias_correction.py
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import distcl

STEPS = 50


class BiasCorrection(distcl.Method):
    def replay_size(self) -> int:
        return self.settings.train.batch_size // 4

    def grow(self, new_classes: int) -> None:
        super().grow(new_classes)
        self.correction = nn.Parameter(torch.tensor([1.0, 0.0]))

    def classify(self, features: Tensor) -> Tensor:
        logits, old = self.head(features), self.classes_by_task[-1].start
        return torch.cat([logits[:, :old], self.correction[0] * logits[:, old:] + self.correction[1]], 1)

    def closing_phase(self, task: distcl.Task) -> distcl.Phase | None:
        if task.number == 1:
            return None
        rng, size = task.generator("correction"), self.settings.train.batch_size

        def loss(task: distcl.Task, batch: distcl.Batch) -> Tensor:
            return F.cross_entropy(self.classify(batch.features(self.backbone)), batch.labels)

        return distcl.Phase(
            "correction",
            steps=STEPS,
            draws=(distcl.BatchIndices(rng.choice(task.memory.rows, size)) for _ in range(STEPS)),
            loss=loss,
            lr=lambda step: 0.05,
            frozen=[self.backbone, self.head],
            in_eval_mode=[self.backbone],
        )
