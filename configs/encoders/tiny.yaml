# 0.9 M parameters on log-mel frames: it learns in minutes on a CPU. transformers has no such model.
encoder:
  front_end: {kind: log_mel, bands: 64, width: 144}
  width: 144
  layers: 4
  heads: 4
  feed_forward: 432
  pre_norm: true
  position_kernel: 15
  position_groups: 9
