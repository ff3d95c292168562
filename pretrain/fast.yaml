# From scratch on one GPU or a few. Its rate, updates and length are starting points, which no long run has checked.
extends: encoders/fast
steps: 100000
crop_seconds: 15.6
optimizer: {lr: 2e-4}
dropout: {hidden: 0.1}
objective: {kind: bestrq, codes: 2048, mask_span: 6}
