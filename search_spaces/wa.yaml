train.lr: [0.03, 0.1, 0.3]
method.temperature: [1, 2, 4]
method.nonnegative: [true, false]
