description: A scaled-down zheng2018-quick, for `asc demo`.
extends: zheng2018-quick

audio: {sample_rate: 22050}

branches:
  stft: {network: {width: 0.25}}
  cqt: {network: {width: 0.25}}
  mfcc: {network: {width: 0.25}}

training:
  learning_rate: 0.004
  max_epochs: 6
  patches_per_epoch: 640
  validation: 0.25

label_expansion: {epochs: 0.5}
