# Regularisers against the width of a multi-head MLP on Split MNIST (thesis 5.2.1), where the thesis
# finds them to fall off below 40 units, while joint training hardly does. About 15 minutes on two cores.
name: width-split-mnist
benchmark: {dataset: mnist, stream: split, scenario: task, tasks: 5}
method:
  grid:
    - {name: ewc, strength: {loguniform: [1, 1e9]}}
    - {name: si, strength: {loguniform: [0.1, 1000]}}
    - {name: mas, strength: {loguniform: [1e-3, 10]}}
    - {name: joint}
model:
  name: mlp
  width: {grid: [5, 10, 20, 40, 60, 100, 150, 250, 400]}
train: {optimizer: adam, lr: 1e-3, batch_size: 128, steps: 500}
search: {trials: 8, sampler: qmc, pruner: halving, confirm: 3}
