# wav2vec2 LARGE as trained on Libri-Light.
encoder:
  front_end: {kind: waveform, norm: layer, bias: true}
  width: 1024
  layers: 24
  heads: 16
  feed_forward: 4096
  pre_norm: true
  position_kernel: 128
  position_groups: 16
