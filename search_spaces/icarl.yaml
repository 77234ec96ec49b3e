train.lr: [0.03, 0.1, 0.3]
train.weight_decay: [0, 0.0001]
method.distillation: [0.5, 1, 2]
