# 18 points around the published values. train.lr stays as published: it was chosen for this schedule.
method.bce_weight: [2, 8]
method.distillation: [0.25, 0.5, 1]
method.finetune_lr: [0.00005, 0.0001, 0.0002]
