train.lr: [0.02, 0.1]
method.replay_share: [0.35, 0.5, 0.65, 0.8]
method.replay_ratio: [0.5, 1]
memory.policy: [herding, random]
