description: The default. Frozen pretrained networks and an SVM, robust to a change of recorder.

audio:
  sample_rate: 44100
  segment_seconds: 10

# Patches are five seconds long. A floor of -180 dB keeps quiet recordings from being clipped.
spectrograms:
  stft: {kind: stft, window: 720, hop: 768, height: 128, width: 287, shift: 287, channels: mix, floor: -180}
  cqt: {kind: cqt, hop: 1024, bins: 96, height: 128, width: 215, shift: 215, channels: mix, floor: -180}
  logmel: {kind: logmel, window: 2048, hop: 768, bands: 128, width: 287, shift: 287, channels: mix, floor: -180}
  speech: # The front end that Whisper was trained with
    {kind: logmel, sample_rate: 16000, window: 400, hop: 160, bands: 80, width: 500, shift: 500, channels: mix, floor: -180}

# Levels are relative to the patch's level in the rows from 200 to 4,000 Hz, so they are gain-invariant.
branches:
  stft:
    spectrogram: stft
    network: &resnet {kind: resnet, depth: 18, int8: true, stages: [1, 2, 3], bands: [6, 3, 2], deviations: [2, 2, 1]}
    weights: &imagenet
      source: timm/resnet18.a1_in1k
      revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf
      sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
    levels: {relative_to: [1, 24], floor: -60, mean: -10, deviation: 20}
    frozen: true
  cqt:
    spectrogram: cqt
    network: *resnet
    weights: *imagenet
    levels: {relative_to: [42, 111], floor: -60, mean: -10, deviation: 20}
    frozen: true
  logmel:
    spectrogram: logmel
    network: *resnet
    weights: *imagenet
    levels: {relative_to: [6, 75], floor: -60, mean: -10, deviation: 20}
    frozen: true
  whitened: # Keeps only temporal variation, which is independent of a microphone's frequency response
    spectrogram: logmel
    network: *resnet
    weights: *imagenet
    levels: {relative_to: [6, 75], floor: -60, whiten: true, mean: 0, deviation: 10}
    frozen: true
  speech:
    spectrogram: speech
    network: {kind: whisper, size: 384, int8: true, layers: 2, deviations: true}
    weights:
      source: openai/whisper-tiny
      revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
      sha256: 7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395
    levels: {relative_to: [6, 62], floor: -60, mean: -10, deviation: 40}
    frozen: true

robustness: {copies: 3, weight: 0.25}
pooling: {method: mean, root: true, standardise: true}
pca: {variance: 0.99, components: 768, from_rows: 8000} # Bounds memory on large data sets.
svm: {c: 2.5, scheme: rest, loss: squares, balanced: true}
