# For --sampler tpe or random.
method.alpha: {low: 0.1, high: 4, log: true}
method.beta: {low: 0.25, high: 8, log: true}
method.gamma: {low: 1, high: 1000, log: true}
method.r0: {low: 0.01, high: 4, log: true}
method.r_decay: {low: 0, high: 1}
method.temperature: [1, 2, 4]
memory.policy: [confidence, herding, random]
