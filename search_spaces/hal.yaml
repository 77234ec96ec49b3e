train.lr: [0.03, 0.1]
method.anchoring: [0.03, 0.1, 0.3]
method.embedding: [0.1, 0.3]
