# 24 points around the defaults of small and medium. No gamma helps there, so it has one value.
method.alpha: [0.3, 1, 3]
method.beta: [2, 6]
method.gamma: 1
method.r0: [0.3, 1]
method.temperature: [2, 4]
