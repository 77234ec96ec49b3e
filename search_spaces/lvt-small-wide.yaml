# 48 points, which also vary what lvt-plus adds to the paper.
method.alpha: [0.3, 1]
method.averaging: [0.2, 0.4, 0.6]
method.beta: [2, 6]
method.r0: [1, 3]
method.replay_ratio: [0.25, 1]
