"""A method of your own: replay with label smoothing.

distcl train digits --method examples/smoothed_replay.py --set method.smoothing=0.2
"""

import torch.nn.functional as F
from torch import Tensor

import distcl


class Options(distcl.MethodSettings):
    smoothing: float = 0.1


class SmoothedReplay(distcl.Method[Options]):
    Options = Options

    def replay_size(self) -> int:
        return self.settings.train.batch_size

    def loss(self, task: distcl.Task, batch: distcl.Batch) -> Tensor:
        logits = self.head(batch.features(self.backbone))
        return F.cross_entropy(logits, batch.labels, label_smoothing=self.options.smoothing)
