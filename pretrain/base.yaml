# wav2vec2 BASE as published: 400,000 updates of 1.6 hours each, which takes days on many GPUs.
extends: encoders/base
steps: 400000
crop_seconds: 15.6
batch: {update_seconds: 5760}
dropout: {input: 0.1, hidden: 0.1, attention: 0.1, layer: 0.05}
objective: {kind: contrastive, quantiser_dropout: 0.1}
