format: 5
origin:
  study: study
  trial: 0
  rank: 1
  score: 25.0
  metric: final accuracy on held-out training images, in percent
  searched: [method.alpha]
  classes: 4
  revision: 1
  verdict:
    statement: 'No gain shown: the winner, trial 0, trains just as the starting settings do. Trial 1 is
      tied with it.'
    gain: 0.0
    low: 0.0
    high: 0.0
    shown: false
    tied: [1]
dataset: digits
data: null
layout: auto
preset: smoke
seed: 0
method:
  name: lvt
  alpha: 1.0
  beta: 0.5
  gamma: 0.5
  r0: 1.0
  r_decay: 1.0
  temperature: 2.0
  importance: mean_of_abs
  injection_head: true
  accumulation_head: true
  replay_ratio: 1.0
  distil_from: stored_logits
  adjust_logits: false
  averaging: 0.0
  readout: head
model:
  widths: [8]
  depth: 1
  head_width: 8
  mlp_ratio: 2.0
  dropout: 0.0
  grid: 4
  inter_task_attention: true
  scale_scores: true
  bias_gain: 1.0
  downsample: stride
  feature_width: null
scenario:
  classes: 4
  tasks: null
  first_task: null
  images_per_class: 20
  order: labels
  order_by: auto
  order_seed: 1993
  validation: 0.1
  split_seed: 0
  fold: 0
  test_share: null
  verdict_share: 0.5
  group_by: subfolder
memory:
  size: 20
  per_class: null
  policy: confidence
train:
  epochs: 1
  min_steps: 0
  batch_size: 16
  lr: 0.1
  optimizer: sgd
  momentum: 0.0
  nesterov: false
  weight_decay: 0.0
  schedule: steps
  milestones: []
  drop_factor: 0.1
  warmup_epochs: 0
  clip: 5.0
  precision: auto
  cpu_bf16: false
  cpu_kernels: true
  cuda_kernels: true
  compile: false
  cuda_graphs: false
  save_seconds: 120.0
  stall_minutes: 10.0
images:
  size: 8
  crop_fraction: 1.0
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  resident_mb: 4096
augment:
  crop: pad
  padding: 1
  flip: false
  randaugment: 0.0
  cutout: 0
