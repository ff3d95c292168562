# The work of transformers' Wav2Vec2ForCTC in benchmarks/: for timing, not for learning.
extends: encoders/base
steps: 20
keep_layers: all
freeze_front_end: true
freeze_layers: 0
batch: {seconds: 40, update_seconds: 40}
dropout: {input: 0.1, hidden: 0.1, attention: 0.1, activation: 0.1, layer: 0.0}
head: {dropout: 0.1}
augment: {time_prob: 0.05, channel_prob: 0.0, speeds: [1.0], non_speech_prob: 0.0}
optimizer: {lr: 1e-5}
