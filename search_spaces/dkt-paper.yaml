method.distillation: [0.5, 1, 2]
method.temperature: [1, 2]
method.separation: [0.003, 0.03]
method.finetune_lr: [0.00005, 0.0001, 0.0002]
