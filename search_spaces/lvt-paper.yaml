# 72 points. r0 matters most: the longer the schedule, the lower it has to be. At 10 epochs a narrow network did
# best with 0.3, and at 50 the full one forgets much with 0.1. Every constant r(t) did worse, so r_decay stays 1.
# On a narrow network, a gamma of 1 already held the keys still, and one of 30 did harm.
method.alpha: [0.5, 1]
method.beta: [0.5, 1, 2]
method.gamma: [0, 1]
method.r0: [0.01, 0.03, 0.1]
method.temperature: [2, 4]
