description: zheng2018-resnet at the rate and clip length of LITIS Rouen.
extends: zheng2018-resnet

audio:
  sample_rate: 22050
  segment_seconds: 30
