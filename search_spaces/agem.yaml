train.lr: [0.01, 0.03, 0.1, 0.3]
method.replay_ratio: [1, 2, 4]
