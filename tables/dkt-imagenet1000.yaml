# The ImageNet-1000 columns of the DKT paper. DyTox's figures are the corrected ones, with one global memory.
title: DKT and its baselines on ImageNet-1000
source: DyTox erratum
seeds: 1
metrics: [average_accuracy, final_accuracy]
settings:
  dataset: imagenet1000
  preset: paper
  scenario.tasks: 10
  memory.size: 20000
variants:
  dkt:
    source: DKT authors' logs
    published: [70.52, 58.93]
  dytox:
    published: [68.14, 59.75]
  dynamic-er:
    published: [68.84, 60.16]
