# The settings from which the small preset of DER++ on CIFAR-100 was tuned.
method: {name: derpp, alpha: 0.1, beta: 0.5}
train: {optimizer: sgd, lr: 0.1, momentum: 0, weight_decay: 0}
