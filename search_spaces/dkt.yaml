# 16 points, over the settings that moved the score on small.
train.lr: [0.002, 0.005]
method.bce_weight: [2, 8]
method.distillation: [0.25, 1]
method.finetune_lr: [0.0005, 0.001]
