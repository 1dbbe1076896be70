# Prompts, adapters and the slow learner on CIFAR-100 in 10 tasks, from a ViT-B/16 (ImageNet-21k), with the training
# settings of the PILOT toolbox or of the methods' authors. All get one model, class order and preprocessing, whereas
# theirs differ (docs/prompts.md). Downloads CIFAR-100 and the model. Needs a GPU.
name: prompts
benchmark:
  dataset: cifar100
  stream: split
  scenario: class
  tasks: 10
  class_order: numpy
  seed: 1993
  validation: 0
  augment: resized_crop+flip
model: {name: pretrained, source: timm/vit_base_patch16_224.augreg_in21k, resize: 224, normalize: false}
variants:
  - label: L2P
    method: {name: l2p}
    train: {lr: 0.001875, epochs: 5, batch_size: 16}
  - label: DualPrompt
    method: {name: dualprompt}
    train: {lr: 0.001, epochs: 5, batch_size: 24}
  - label: CODA-Prompt
    method: {name: coda_prompt}
    train: {lr: 0.001, schedule: quarter_cosine, epochs: 20, batch_size: 128}
  - label: APER
    method: {name: aper}
    train: {optimizer: sgd, lr: 0.01, momentum: 0.9, weight_decay: 5e-4, schedule: cosine, epochs: 20, batch_size: 48}
  - label: SLCA
    model: {frozen: false}
    method: {name: slca, align_epochs: 3}
    train:
      optimizer: sgd
      lr: 0.01
      momentum: 0.9
      weight_decay: 5e-4
      schedule: multistep
      milestones: [18]
      epochs: 20
      batch_size: 64
  # These four have their authors' settings. EASE's are for 20 tasks.
  - label: RanPAC
    method: {name: ranpac_adapter}
    train: {optimizer: sgd, lr: 0.01, momentum: 0.9, weight_decay: 5e-4, schedule: cosine, epochs: 20, batch_size: 48}
  - label: InfLoRA
    model: {lora: {rank: 10, alpha: 10}}
    method: {name: inflora}
    train: {lr: 0.0005, schedule: quarter_cosine, epochs: 20, batch_size: 128}
  - label: SD-LoRA
    model: {lora: {rank: 10, alpha: 10}}
    method: {name: sd_lora}
    train: {optimizer: sgd, lr: 0.008, momentum: 0.9, epochs: 20, batch_size: 128}
  - label: EASE
    method: {name: ease}
    train: {optimizer: sgd, lr: 0.025, momentum: 0.9, weight_decay: 5e-4, schedule: cosine, epochs: 20, batch_size: 48}
