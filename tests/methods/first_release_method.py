"""A method as the first release let users write one. It must keep running unchanged."""

import torch.nn.functional as F

import distcl
from distcl.methods.er import Er
from distcl.methods.sampling import draw_slots
from distcl.methods.task import Draw, Phase


class Balanced(Er):
    def closing_phase(self, task: distcl.Task):
        rows = task.memory.rows
        draws = (Draw(rows[draw_slots(task.generator("balance", step), len(rows), 8)]) for step in range(2))
        return Phase(
            name="balance", steps=2, draws=draws, loss=self.plain, lr=lambda step: 0.01, frozen=[self.backbone]
        )

    def plain(self, task, batch):
        return F.cross_entropy(self.head(batch.features(self.backbone)), batch.labels)
