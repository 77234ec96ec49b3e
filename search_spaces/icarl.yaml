train.lr: [0.01, 0.03, 0.1]
train.weight_decay: [0, 0.005]
method.distillation: [0.5, 1, 2]
