description: Lei and Wang (2019) as published. Log-mel, SE-Xception at three scales, mixup. For a GPU.

audio:
  sample_rate: 44100
  segment_seconds: 10

spectrograms:
  logmel:
    kind: logmel
    window: 4096
    hop: 1024
    bands: 128
    width: 431 # Ten seconds
    shift: 431
    channels: left-right-mean

branches:
  logmel:
    spectrogram: logmel
    network: {kind: xception, reduction: 16, dropout: 0.4}

training:
  optimizer: nesterov
  learning_rate: 0.0001
  momentum: 0.9
  weight_decay: 0.0001
  head_penalty: 0
  schedule: restarts # Cosine annealing, whose peak halves at each restart.
  restart_epochs: 20
  batch_size: 16
  max_epochs: 80
  validation: 0
  patience: null
  mixup: 0.4
  models: 1 # 3 gives the paper's second submission, a voting ensemble.

# The prediction is the network's softmax output.
pca: null
svm: null
