# Minutes on two cores.
minutes: 5
network: {width: 192, layers: 2, context: 64}
batch: {seconds: 256, update_seconds: 256}
optimizer: {matrices: soap, lr: 4.0e-3, warmup: 0.05, hold: 0.3}
