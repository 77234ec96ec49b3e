# The ImageNet-100 columns of the DKT paper. DyTox's figures are the corrected ones, with one global memory.
title: DKT and its baselines on ImageNet-100
source: DyTox erratum
seeds: 1
metrics: [average_accuracy, final_accuracy]
settings:
  dataset: imagenet100
  preset: paper
  scenario.tasks: 10
  memory.size: 2000
variants:
  dkt:
    source: DKT authors' logs
    published: [77.62, 68.74]
  dytox:
    published: [71.85, 57.94]
  dynamic-er:
    published: [77.18, 66.70]
