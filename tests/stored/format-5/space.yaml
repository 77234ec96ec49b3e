method.alpha: [1, 2]
