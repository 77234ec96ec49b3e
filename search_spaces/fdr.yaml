train.lr: [0.03, 0.1, 0.3]
method.alpha: [0.3, 1, 3, 10]
