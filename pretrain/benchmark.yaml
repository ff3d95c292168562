# The work of transformers' Wav2Vec2ForPreTraining in benchmarks/: for timing, not for learning.
extends: encoders/base
steps: 20
crop_seconds: 10
batch: {seconds: 40, update_seconds: 40}
dropout: {input: 0.1, hidden: 0.1, attention: 0.1, activation: 0.0, layer: 0.0}
objective: {kind: contrastive, mask_prob: 0.65, mask_span: 10, negatives: 100}
optimizer: {lr: 1e-5}
encoder_delay: 0.0
