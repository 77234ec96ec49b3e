# Around LVT's medium preset on CIFAR-100. The search that chose the preset began with a Cutout of 8.
augment.cutout: [0, 8]
augment.randaugment: [6, 9]
method.alpha: [0.5, 1]
method.averaging: [0.4, 0.6]
method.beta: [2, 4]
train.lr: [0.01, 0.02]
train.weight_decay: [0.05, 0.15]
