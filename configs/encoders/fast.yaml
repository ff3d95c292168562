# As large as BASE, on log-mel frames of 40 ms: half the frames, and no convolutions over the waveform.
encoder:
  front_end: {kind: log_mel, bands: 80, channels: 32, kernel: 8, stride: 4}
  feature_norm: true
  position: {kind: none}
  block: {kind: conformer, kernel: 15, activation: gelu}
  attention: {kind: rotary}
  width: 512
  layers: 14
  heads: 8
  feed_forward: 2048
