# Table 3 of the LVT paper: other networks under its "rehearsal strategy", which it does not spell out. Here that is
# replay of the most confident exemplars. The paper's ResNet-18 is 15 points above its own ER row, so it may do more.
title: Replay on other backbones, on CIFAR-100
source: LVT paper
seeds: 5
metrics: [final_accuracy, task_il_accuracy, forgetting]
settings:
  dataset: cifar100
  preset: paper
  scenario.tasks: 10
  memory: {size: 500, policy: confidence}
  images.size: 32
variants:
  vit:
    method: er
    settings: {model.backbone: vit}
    published: [13.19, 54.53, 70.16]
  levit:
    method: er
    settings: {model.backbone: levit}
    published: [31.84, 72.76, 52.93]
  coat:
    method: er
    settings: {model.backbone: coat}
    published: [25.44, 66.15, 58.01]
  cct:
    method: er
    settings: {model.backbone: cct}
    published: [24.50, 71.37, 66.17]
  resnet18:
    method: er
    published: [36.98, 73.23, 47.43]
  lvt:
    published: [43.51, 76.78, 15.54]
