# 108 points. With beta 0 the temperature cannot act, so they are 90 trainings.
method.alpha: [0.5, 1, 2]
method.beta: [0, 0.5, 1]
method.gamma: [0.1, 10]
method.r0: [0.1, 0.25, 1]
method.temperature: [2, 4]
