# Dropout as a regulariser (thesis 5.4): fine-tuning on ten permutations of MNIST, with a rate that decays
# from task to task. Accuracy is highest from 0.25 to 0.6. Up to fifty minutes on two cores.
name: dropout
benchmark: {dataset: mnist, stream: permuted, scenario: domain, tasks: 10, validation: 0}
model:
  name: mlp
  width: 400
  dropout: {grid: [0, 0.25, 0.4, 0.5, 0.6, 0.75]}
method: {name: naive}
train: {optimizer: sgd, lr: 0.1, lr_decay: 0.6, batch_size: 64, epochs: 5}
seeds: [0, 1, 2]
