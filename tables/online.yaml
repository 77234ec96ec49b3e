# From the results that Caccia et al. (ICLR 2022) published with their code. configs/online.yaml has the protocol.
title: Online class-incremental CIFAR-100
source: ER-ACE authors' results
seeds: 3
metrics: [final_accuracy]
config: online
axes:
  memory.size: [2000, 5000, 10000]
variants:
  er:
    published: {2000: 12.01, 5000: 15.42, 10000: 17.47}
  er-ace:
    published: {2000: 17.92, 5000: 21.36, 10000: 24.59}
