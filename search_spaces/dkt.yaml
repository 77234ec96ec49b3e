# 24 points, over the settings that moved the score on small. The highest rate is for Muon.
train.lr: [0.002, 0.005, 0.02]
method.bce_weight: [2, 8]
method.distillation: [0.2, 1]
method.finetune_lr: [0.0005, 0.001]
