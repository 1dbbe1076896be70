# The comparison of Mirzadeh et al. (2020), figure 6.2 of the thesis: seven methods on twenty permutations
# of MNIST, one epoch each, with a memory of 200 examples. About half an hour on two cores.
name: mode-connectivity
benchmark: {dataset: mnist, stream: permuted, scenario: domain, tasks: 20}
model: {name: mlp, width: 256}
train: {optimizer: sgd, batch_size: 32, epochs: 1}
search: {pruner: halving}
variants:
  - label: Naive
    train: {lr: {choice: [1e-3, 3e-3, 0.01, 0.03]}, batch_size: 10}
  - label: EWC
    method: {name: ewc, strength: {choice: [1, 3, 10, 30]}}
    train: {lr: 0.1}
  - label: A-GEM
    method: {name: agem, memory: 200, reference_batch: 64}
    train: {lr: {choice: [0.01, 0.03, 0.1, 0.3]}}
  - label: ER
    method: {name: er, memory: 200, selection: reservoir}
    train: {lr: {choice: [0.01, 0.03, 0.1, 0.3]}}
  - label: Stable SGD
    model: {dropout: 0.5}
    train: {lr: {choice: [0.01, 0.02, 0.04, 0.08]}, lr_decay: 0.8, momentum: 0.8, batch_size: 10}
  - label: MC-SGD
    model: {dropout: 0.25}
    method:
      name: mcsgd
      memory: 200
      line_points: 6
      start: 0.25
      connect_epochs: 20  # over the memory alone
      connect_lr: {choice: [3e-3, 0.01, 0.03, 0.1]}
    train: {lr: 0.01, lr_decay: 0.7, min_lr: 5e-4, momentum: 0.8, batch_size: 16}
  - label: Joint
    method: {name: joint}
    train: {lr: 0.05, batch_size: 64, steps: 5400}  # on all tasks so far, so it needs more examples
