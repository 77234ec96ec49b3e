train.lr: [0.01, 0.03, 0.1, 0.3]
method.margin: [0, 0.5, 1]
