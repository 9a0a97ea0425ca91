description: Twice the speed of fast, and nearly as accurate. Its ONNX file fits on a recorder.
extends: fast

# No CQT, and a lower frame rate
spectrograms:
  stft: {hop: 1024, width: 215, shift: 215}
  cqt: null
  logmel: {window: 4096, hop: 1536, width: 143, shift: 143}
  speech: {window: 512, hop: 320, width: 250, shift: 250}

branches:
  stft: {network: &shallow {stages: [1, 2], bands: [6, 3], deviations: [2, 2]}}
  cqt: null
  whitened: {network: *shallow}
