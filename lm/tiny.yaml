# Minutes on two cores.
minutes: 5
network: {width: 192, layers: 2, context: 64}
batch: {seconds: 256, update_seconds: 256}
optimizer: {matrices: muon, lr: 1.5e-2, warmup: 0.05, hold: 0.3}
