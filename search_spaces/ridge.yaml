method.strength: [0.001, 0.01, 0.1, 1]
method.projection: [0, 1024, 2048]
