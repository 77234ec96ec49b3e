method.distillation: [1, 4]
method.temperature: [1, 2]
method.separation: [0.003, 0.03]
method.finetune_lr: [0.0003, 0.001]
