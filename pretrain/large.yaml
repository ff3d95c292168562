# wav2vec2 LARGE as published: 600,000 updates of 2.7 hours each. Its rate is for updates of that size.
extends: encoders/large
steps: 600000
crop_seconds: 20
batch: {update_seconds: 9720}
optimizer: {lr: 5e-3}
objective: {kind: contrastive, quantiser: {code_width: 384}, projection: 768, gumbel_end: 0.1}
