train.lr: [0.03, 0.1]
method.replay_share: [0.35, 0.5, 0.65]
method.comparisons: [3, 10]
