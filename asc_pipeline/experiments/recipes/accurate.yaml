description: Adds larger pretrained networks to fast, and a VGG that is trained on your clips.
extends: fast

spectrograms: # The CQT of Zheng et al. (2018), for the VGG
  cqt_each: {kind: cqt, shift: 80, height: 143}

branches:
  logmel_convnext: &convnext
    spectrogram: logmel
    network: {kind: convnext, int8: true, bands: [6, 4, 2, 1]}
    weights:
      source: timm/convnext_tiny.fb_in22k
      revision: 342f2588bb2ea79d793d0712c9be16ec6ae0149a
      sha256: 2b40f8d53b566a8c08c0c75f93ff5ac6fa33bd213afb27ee40766af7ffe5943b
    levels: {relative_to: [6, 75], floor: -60, mean: -10, deviation: 20}
    frozen: true
  speech:
    network: {size: 768, layers: 5}
    weights:
      source: openai/whisper-small
      revision: 973afd24965f72e36ca33b3055d56a652f456b4d
      sha256: 1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b
    share: 2
  cqt_vgg: {spectrogram: cqt_each, network: {kind: vgg, width: 0.5}}

# The step count is fixed, so training time does not grow with the data set.
training:
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.01
  schedule: one-cycle
  batch_size: 32
  max_epochs: 12
  patches_per_epoch: 2048
  patience: null
  roll: true
  recorders: 0.4
  mixstyle: 0.3
