# Forgetting is gradual (thesis 5.3): learning curves of SI and of fine-tuning over twenty permutations of
# MNIST, in a network that is too narrow and in a wide one. About fifteen minutes on two cores.
name: gradual-forgetting
benchmark: {dataset: mnist, stream: permuted, scenario: task, tasks: 20, validation: 0}
model:
  name: mlp
  width: {grid: [20, 250]}
method:
  grid:
    - {name: naive}
    - {name: si, strength: 3}
train: {optimizer: adam, lr: 1e-3, batch_size: 128, steps: 4000, eval_every: 2000}
