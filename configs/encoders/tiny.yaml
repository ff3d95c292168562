# For minutes of compute: 20 ms frames, no attention, and 1.2 s of context.
encoder:
  front_end: {kind: log_mel, channels: 16, kernel: 4, stride: 2}
  feature_norm: false
  position: {kind: none}
  block: {kind: light, kernel: 11, convolution_norm: none}
  width: 256
  layers: 6
  feed_forward: 768
  heads: 4
