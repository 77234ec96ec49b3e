train.lr: [0.03, 0.1]
method.auxiliary: [0.3, 1]
method.temperature: [1, 2, 5]
