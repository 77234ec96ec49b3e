method.alpha: [0.5, 1, 2]
method.r0: [0.25, 1]
method.beta: [0, 0.5]
