from smoothing import SMOOTHING
from torch.nn.functional import cross_entropy

import distcl


class Mine(distcl.Method):
    def loss(self, task, batch):
        return cross_entropy(self.head(batch.features(self.backbone)), batch.labels, label_smoothing=SMOOTHING)
