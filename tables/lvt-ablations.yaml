# The LVT paper's ablations. Which row lacks which part is inferred from the gains that its text quotes.
title: LVT without each of its parts
source: LVT paper
seeds: 5
metrics: [final_accuracy, task_il_accuracy]
settings:
  preset: paper
  scenario.tasks: 10
  memory.size: 500
axes:
  dataset: [cifar100, tiny-imagenet]
variants:
  lvt:
    published: {cifar100: [43.51, 76.78], tiny-imagenet: [23.97, 57.39]}
  no-inter-task-attention:
    method: lvt
    settings: {model.inter_task_attention: false}
    published: {cifar100: [36.93, 73.52], tiny-imagenet: [19.35, 52.14]}
  no-injection-head:
    method: lvt
    settings: {method.injection_head: false}
    published: {cifar100: [39.76, 74.78], tiny-imagenet: [20.03, 54.34]}
  no-accumulation-head:
    method: lvt
    settings: {method.accumulation_head: false}
    published: {cifar100: [38.42, 75.49], tiny-imagenet: [18.85, 55.07]}
  random-memory:
    method: lvt
    settings: {memory.policy: random}
    published: {cifar100: [40.25, 73.71], tiny-imagenet: [21.16, 54.42]}
