# 32 points. With beta 0 the temperature cannot act, so they are 24 trainings.
method.alpha: [1, 2]
method.beta: [0, 0.5]
method.gamma: [0.5, 50]
method.r_decay: [0.5, 1]
method.temperature: [2, 4]
