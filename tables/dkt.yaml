# The CIFAR-100 table of Gao et al., "DKT: Diverse Knowledge Transfer Transformer for Class Incremental Learning"
# (CVPR 2023). Every variant takes DKT's class order. DyTox's figures are the corrected ones, with one global memory.
title: DKT and its baselines on CIFAR-100
source: DyTox erratum
seeds: 3
metrics: [average_accuracy, final_accuracy]
settings:
  dataset: cifar100
  preset: paper
  memory.size: 2000
axes:
  scenario.tasks: [5, 10, 20]
variants:
  dkt:
    source: DKT authors' logs
    published: {5: [76.91, 67.17], 10: [75.69, 63.45], 20: [74.37, 59.20]}
  dytox:
    published: {10: [67.33, 51.68], 20: [67.30, 48.45]}
  dynamic-er:
    source: DyTox erratum and TCIL
    published: {5: [76.80, 68.32], 10: [75.36, 65.22], 20: [74.09, 62.48]}
  icarl:
    # The schedule of iCaRL's own paper. Its rate of 2 is for a loss that is averaged over 100 outputs.
    settings:
      train: {epochs: 70, batch_size: 128, lr: 0.02, momentum: 0.9, milestones: [0.7, 0.9], drop_factor: 0.2}
    published: {10: [65.27, 50.74], 20: [61.20, 43.75]}
