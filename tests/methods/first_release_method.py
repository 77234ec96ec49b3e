"""A method with a second phase that runs under both the first release and this one."""

import torch.nn.functional as F

import distcl
from distcl.methods.er import Er
from distcl.methods.sampling import shuffled
from distcl.methods.task import Phase


class Balanced(Er):
    def closing_phase(self, task: distcl.Task):
        draws = shuffled(task, task.memory.rows[:16], 1, 8, "balance")
        return Phase(
            name="balance", steps=2, draws=draws, loss=self.plain, lr=lambda step: 0.01, frozen=[self.backbone]
        )

    def plain(self, task, batch):
        return F.cross_entropy(self.head(batch.features(self.backbone)), batch.labels)
