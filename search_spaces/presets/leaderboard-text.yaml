# `leaderboard` for linear heads on MiniLM's frozen features of Banking77, in 7 tasks. It leaves out `scr`, `podnet`,
# `foster` and `memo`, which are about training a backbone. Needs the folder banking77/, as the preset of that name
# does. By estimate, 15 minutes on two cores.
name: leaderboard-text
benchmark: {dataset: banking77, stream: split, scenario: class, tasks: 7, class_order: shuffled}
model: {name: pretrained, source: sentence-transformers/all-MiniLM-L6-v2}
# The features have unit length, so the rates are high.
train: {optimizer: sgd, lr: {loguniform: [0.1, 100]}, batch_size: 10, epochs: 1}
search: {trials: 16, race: {top: 3, seeds: 3}, confirm: 5}
variants:
  - label: no memory
    method: {name: {grid: [naive, joint, online_ewc, si, lwf]}, tune: true}
  - label: plain replay
    method: {name: {grid: [er]}, weighting: {choice: [tasks, mean]}, memory: 500}
  - label: replay
    method:
      grid:
        - {name: {grid: [der, derpp, fdr, er_ace, mir, gem, agem]}, tune: true, memory: 500}
        - name: xder  # its documented ranges, except `distortion`, which acts only on images
          memory: 500
          alpha: {loguniform: [0.03, 3]}
          beta: {loguniform: [0.1, 3]}
          contrast: {loguniform: [0.005, 0.5]}
          constraint: {loguniform: [0.001, 1]}
  - label: exemplars
    method: {name: {grid: [icarl, bic, lucir]}, tune: true, memory: 500, replay_batch: 10}
  - label: exemplars, also at higher rates
    method: {name: {grid: [wa]}, tune: true, memory: 500, replay_batch: 10}
    train: {lr: {loguniform: [0.1, 1000]}}
  # Three passes over its memory are about as many steps as the others take on a task.
  - label: memory alone
    method: {name: {grid: [gdumb]}, tune: true, memory: 500}
    train: {epochs: 3, schedule: cosine}
  - label: closed form
    method:
      grid:
        - {name: {grid: [ncm, slda, fecam, fetril]}, tune: true}
        - {name: {grid: [ranpac, dsal]}, tune: true, features: 2000}
    train: {lr: 0.01, batch_size: 128}  # they take no gradient step
