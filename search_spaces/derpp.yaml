train.lr: [0.02, 0.1]
method.alpha: [0.1, 0.3, 1]
method.beta: [0.5, 1, 2]
