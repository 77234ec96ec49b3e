train.lr: [0.03, 0.1, 0.3]
method.decay: [0.96, 0.982]
method.correction_lr: [0.03, 0.1]
