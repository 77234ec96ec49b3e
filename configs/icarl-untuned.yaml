# The settings from which the small preset of iCaRL on CIFAR-100 was tuned.
method: {name: icarl}
train: {optimizer: sgd, lr: 0.1, momentum: 0, weight_decay: 0}
augment: {padding: 4}
