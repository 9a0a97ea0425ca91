description: Zheng's full pipeline, with narrower VGGs and a schedule for a laptop.
extends: zheng2018

# Half of Table I's channels train three times as fast.
branches:
  stft: {network: {width: 0.5}}
  cqt: {network: {width: 0.5}}
  mfcc: {network: {width: 0.5}}

# The step count is fixed, so training time does not grow with the data set.
training:
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.01
  schedule: one-cycle
  batch_size: 32
  max_epochs: 16
  patches_per_epoch: 2048
  patience: null
  roll: true

label_expansion:
  epochs: 0.25
  learning_rate: 0.25

pooling: {orders: 4} # With few clips, one random patch order per clip gives the SVM too few rows.
