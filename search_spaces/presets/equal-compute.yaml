# Which method makes the most of its compute? Eight methods on Split MNIST in the class scenario, each with 5 GFLOPs a
# task, a memory of 500 and 12 trials. Downloads MNIST. About 3 minutes on two cores.
name: equal-compute
benchmark: {dataset: mnist, stream: split, scenario: class, tasks: 5}
model: {name: mlp, width: 100}
# The budget pays for about 1.2 epochs of fine-tuning.
train: {optimizer: sgd, lr: {loguniform: [0.003, 0.5]}, batch_size: 32, flops: 5e9}
search: {trials: 12, confirm: 5}
variants:
  # The table in the manual searched the temperature in this range, which is narrower than `tune: true`'s.
  - label: no memory
    method: {grid: [{name: naive}, {name: lwf, temperature: {uniform: [1, 5]}}]}
  # Importances from all of a task's examples would take four fifths of the budget.
  - label: penalty
    method: {name: {grid: [online_ewc]}, tune: true, fisher_samples: 1000}
  - label: uniform replay
    method: {name: {grid: [er]}, weighting: {choice: [tasks, mean]}, memory: 500}
  - label: other replay
    method: {name: {grid: [derpp, mir, agem, gdumb]}, tune: true, memory: 500}
