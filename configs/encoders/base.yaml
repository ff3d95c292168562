# wav2vec2 BASE.
encoder:
  front_end: {kind: waveform, norm: group, bias: false}
  width: 768
  layers: 12
  heads: 12
  feed_forward: 3072
  pre_norm: false
  position_kernel: 128
  position_groups: 16
