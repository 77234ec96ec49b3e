# 48 points. The memory policy matters most at this scale, and gamma, which is left out, least.
memory.policy: [confidence, herding, random]
method.alpha: [1, 2]
method.beta: [0, 0.5]
method.r_decay: [0.5, 1]
method.temperature: [2, 4]
