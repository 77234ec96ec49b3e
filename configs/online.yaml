# The online protocol of Caccia et al. (ICLR 2022): one pass over CIFAR-100, ten new images at a time.
# It is for er and er-ace. `distcl reproduce online` runs its table.
dataset: cifar100
preset: paper
method:
  name: er
  separate_passes: true
  sum_losses: true
model:
  width: 20
  outputs: 100
scenario:
  tasks: 20
  test_share: 0.1
memory:
  size: 2000
  policy: reservoir
train:
  epochs: 1
  batch_size: 10
  lr: 0.1
  clip: 0
  precision: fp32
images:
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]
augment:
  padding: 0
  flip: false
