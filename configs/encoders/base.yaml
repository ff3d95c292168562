# wav2vec2 BASE.
encoder:
  front_end: {kind: waveform, norm: group, bias: false}
  feature_norm: true
  position: {kind: convolution, kernel: 128, groups: 16}
  block: {kind: transformer, pre_norm: false}
  attention: {kind: plain}
  width: 768
  layers: 12
  heads: 12
  feed_forward: 3072
