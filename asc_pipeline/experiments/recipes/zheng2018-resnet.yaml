description: Zheng et al. (2018) with ResNet-50 in place of the VGG. For a GPU.
extends: zheng2018

branches:
  stft: {network: {kind: resnet, depth: 50}}
  cqt: {network: {kind: resnet, depth: 50}}
  mfcc: {network: {kind: resnet, depth: 50}}

training:
  optimizer: sgd
  learning_rate: 0.1
  momentum: 0.9
