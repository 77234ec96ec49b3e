train.lr: [0.0005, 0.002, 0.005]
method.divergence: [0.01, 0.1]
method.finetune_lr: [0.00005, 0.001]
