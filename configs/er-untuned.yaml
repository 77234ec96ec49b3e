# The settings from which the small preset of ER on CIFAR-100 was tuned.
method: {name: er}
train: {optimizer: sgd, lr: 0.1, momentum: 0, weight_decay: 0}
augment: {randaugment: 0}
