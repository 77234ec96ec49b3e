# The Tiny ImageNet half of the LVT paper's Table 2. Its other half has 100 ImageNet classes that it does not name.
title: LVT and its baselines on Tiny ImageNet
source: LVT paper
seeds: 3
metrics: [final_accuracy, task_il_accuracy]
settings:
  dataset: tiny-imagenet
  preset: paper
  scenario.tasks: 10
axes:
  memory.size: [200, 500]
variants:
  joint:
    published: [59.36, 81.95]
  finetune:
    published: [7.87, 18.31]
  er:
    published: {200: [8.79, 39.16], 500: [10.15, 50.11]}
  agem:
    published: {200: [8.28, 23.79], 500: [9.67, 26.79]}
  icarl:
    published: {200: [8.64, 28.41], 500: [10.69, 35.89]}
  fdr:
    published: {200: [8.77, 40.15], 500: [10.58, 49.91]}
  derpp:
    published: {200: [11.16, 40.97], 500: [19.33, 51.90]}
  ert:
    published: {200: [10.85, 39.54], 500: [12.13, 50.87]}
  rm:
    published: {200: [13.58, 41.96], 500: [18.96, 52.08]}
  lvt:
    published: {200: [17.34, 46.15], 500: [23.97, 57.39]}
