# Regularisers and replay against the width of a multi-head CNN, on ten tasks of five CIFAR-100 classes
# (thesis 5.2.3). Downloads CIFAR-100. By estimate, half a day on two cores.
name: width-cifar100
benchmark: {dataset: cifar100, stream: split, scenario: task, tasks: 10, classes_per_task: 5, normalize: true}
method:
  grid:
    - {name: naive}
    - {name: ewc, strength: {loguniform: [10, 1e4]}}
    - {name: si, strength: {loguniform: [0.1, 100]}}
    - {name: mas, strength: {loguniform: [0.01, 10]}}
    - {name: agem, memory: 500, reference_batch: 64}
    - {name: icarl, memory: 500}
    - {name: joint}
model:
  name: cnn
  multiplier: {grid: [1, 2, 4, 8, 16]}
train: {optimizer: adam, lr: 1e-3, batch_size: 64, epochs: 10}
seeds: [0, 1, 2]
search: {trials: 6, sampler: qmc}
