description: As fast, for audio that all comes from one recorder at one gain. It uses absolute levels.
extends: fast

branches:
  stft: {levels: &absolute {relative_to: null, floor: -100, mean: -35, deviation: 20}}
  cqt: {levels: *absolute}
  logmel: {levels: *absolute}
  speech: {levels: {relative_to: null, floor: -80, mean: -40, deviation: 40}}

robustness: null
