description: Zheng et al. (2018) as published. Three spectrograms, VGGs, label expansion. For a GPU.

audio:
  sample_rate: 44100
  segment_seconds: 10

# Every patch is 143 × 143, and each audio channel yields separate patches.
spectrograms:
  stft: {kind: stft, window: 706, hop: 430, width: 143, shift: 126, height: 143}
  cqt: {kind: cqt, hop: 512, bins: 84, width: 143, shift: 80, height: 143}
  mfcc: {kind: mfcc, coefficients: 60, bands: 128, width: 143, shift: 100, height: 143}

branches:
  stft: {spectrogram: stft, network: {kind: vgg}}
  cqt: {spectrogram: cqt, network: {kind: vgg}}
  mfcc: {spectrogram: mfcc, network: {kind: vgg}}

training:
  optimizer: adam
  learning_rate: 0.0001
  head_penalty: 0.0001 # α of Eq. 1
  batch_size: 256
  max_epochs: 500
  validation: 0.15 # Split by group from the training folds.
  patience: 30

label_expansion: # Eq. 4 to 6. Set it to null to disable it.
  superclasses: null # Chosen from 2 to 6 by the largest eigengap.
  gamma: 0.6
  alpha: 0.0001
  beta: 0.0001

pooling: {method: concatenate} # Eq. 7
pca: {variance: 0.99}
svm: {c: 1}
fusions: [[stft, cqt], [stft, mfcc], [mfcc, cqt]] # The first is the headline.
