# wav2vec2 LARGE as trained on Libri-Light.
encoder:
  front_end: {kind: waveform, norm: layer, bias: true}
  feature_norm: true
  position: {kind: convolution, kernel: 128, groups: 16}
  block: {kind: transformer, pre_norm: true}
  attention: {kind: plain}
  width: 1024
  layers: 24
  heads: 16
  feed_forward: 4096
