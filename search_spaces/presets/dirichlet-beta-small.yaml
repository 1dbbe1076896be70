# `dirichlet-beta` cut down to six tasks, 8 pixels, a ResNet-18 of width 8 and four epochs. Each β gets the same two
# trials, and its winner runs on three fresh seeds. Downloads CIFAR-100. By estimate, four minutes on two cores.
name: dirichlet-beta-small
benchmark:
  dataset: cifar100
  stream: split
  scenario: task
  tasks: 6
  classes_per_task: 5
  train_size: 2240  # 35 whole batches
  image_size: 8
  augment: true
  normalize: true
model: {name: resnet18, width: 8}
method:
  name: subspace
  vertices: 3
  beta: {grid: [0, 0.5, 1, 2, 5, 10, 20, .inf]}
  memory: 30
  start: {choice: [0.2, 0.6]}
  connect_lr: 0.005
  connect_epochs: 5
train: {optimizer: sgd, lr: 0.1, lr_decay: 0.9, momentum: 0.8, batch_size: 64, epochs: 4}
search: {confirm: 3}
