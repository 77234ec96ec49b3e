train.lr: [0.01, 0.03, 0.1]
train.momentum: [0, 0.9]
train.weight_decay: [0, 0.0005]
