# The experiment of `dirichlet-beta` at a size for a laptop: eight values of β and five seeds, with an MLP
# on five permutations of MNIST. About seven minutes on two cores.
name: dirichlet-beta-mnist
benchmark: {dataset: mnist, stream: permuted, scenario: domain, tasks: 5}
model: {name: mlp, width: 100}
method:
  name: subspace
  vertices: 3
  beta: {grid: [0, 0.5, 1, 2, 5, 10, 20, .inf]}
train: {optimizer: sgd, lr: 0.1, momentum: 0.8, batch_size: 64, epochs: 1}
seeds: [0, 1, 2, 3, 4]
