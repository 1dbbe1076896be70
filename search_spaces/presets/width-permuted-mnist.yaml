# Regularisers against the width of a multi-head MLP on five permutations of MNIST (thesis 5.2.2), where
# the thesis finds them to fall off below 60 units, while joint training hardly does. About 15 minutes on
# two cores.
name: width-permuted-mnist
benchmark: {dataset: mnist, stream: permuted, scenario: task, tasks: 5}
method:
  grid:
    - {name: ewc, strength: {loguniform: [0.3, 3000]}, fisher_samples: 5000}
    - {name: si, strength: {loguniform: [0.1, 300]}}
    - {name: mas, strength: {loguniform: [1e-3, 10]}, samples: 5000}
    - {name: joint}
model:
  name: mlp
  width: {grid: [5, 10, 20, 40, 60, 100, 150, 250, 400]}
train: {optimizer: adam, lr: 3e-3, batch_size: 128, epochs: 1}
search: {trials: 8, sampler: qmc, pruner: halving, confirm: 3}
