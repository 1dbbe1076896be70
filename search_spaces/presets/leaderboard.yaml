# 25 methods on online Split MNIST in the class scenario, each with a memory of 500 and the same budget: 16 trials over
# its documented ranges and the rate, a race, and five fresh seeds. Downloads MNIST. By estimate, 35 minutes on two cores.
name: leaderboard
benchmark: {dataset: mnist, stream: split, scenario: class, tasks: 5}
model: {name: mlp, width: 100}
train: {optimizer: sgd, lr: {loguniform: [0.003, 0.5]}, batch_size: 10, epochs: 1}
search: {trials: 16, race: {top: 3, seeds: 3}, confirm: 5}
variants:
  - label: no memory
    method: {name: {grid: [naive, joint, online_ewc, si, lwf]}, tune: true}
  - label: plain replay
    method: {name: {grid: [er]}, weighting: {choice: [tasks, mean]}, memory: 500}
  - label: replay
    method: {name: {grid: [der, derpp, xder, fdr, er_ace, mir, gem, scr]}, tune: true, memory: 500}
  - label: replay, also at lower rates
    method: {name: {grid: [agem]}, tune: true, memory: 500}
    train: {lr: {loguniform: [0.0003, 0.5]}}
  # Shuffled in, 500 exemplars would be met once in a single pass. So each batch gets ten, as in `er`.
  - label: exemplars
    method: {name: {grid: [icarl, bic, lucir, podnet, foster, memo]}, tune: true, memory: 500, replay_batch: 10}
  - label: exemplars, also at higher rates
    method: {name: {grid: [wa]}, tune: true, memory: 500, replay_batch: 10}
    train: {lr: {loguniform: [0.003, 3]}}
  # 22 passes over its memory are as many steps as the others take on a task.
  - label: memory alone
    method: {name: {grid: [gdumb]}, tune: true, memory: 500}
    train: {epochs: 22, schedule: cosine, lr: {loguniform: [0.003, 3]}}
  - label: raw pixels
    model: {name: linear}
    method: {name: {grid: [ncm, slda]}, tune: true}
    train: {lr: 0.01, batch_size: 128}  # they take no gradient step
