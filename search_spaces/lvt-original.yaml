# 32 points for the paper's form of LVT on small and medium. r0 matters most: small wants 1, and medium 0.03.
method.alpha: [1, 2]
method.beta: [1, 2]
method.r0: [0.03, 0.1, 0.3, 1]
method.temperature: [2, 4]
