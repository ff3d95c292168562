# Tens of millions of words, on a GPU.
minutes: 30
network: {width: 512, layers: 6, context: 128}
batch: {seconds: 2048, update_seconds: 2048}
optimizer: {matrices: muon, lr: 2.0e-3, weight_decay: 0.1, warmup: 0.02, hold: 0.3}
