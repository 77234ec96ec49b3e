# The settings from which the small preset of DKT on CIFAR-100 was tuned.
method: {name: dkt, distillation: 1, separation: 0.003}
train: {optimizer: adamw, lr: 0.002, momentum: 0, weight_decay: 0.000001}
