description: zheng2018 at the rate and clip length of LITIS Rouen.
extends: zheng2018

audio:
  sample_rate: 22050
  segment_seconds: 30
